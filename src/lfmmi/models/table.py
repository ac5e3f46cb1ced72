"""Building a model from its description: plain values, as in `conf/model/` and in checkpoints.

A `kind` is only ever looked up in these tables, so a description cannot name code to run.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_type_hints

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.kernels import BACKENDS
from lfmmi.models.base import Model
from lfmmi.models.chain import ChainModel
from lfmmi.models.ctc import CtcModel
from lfmmi.models.encoders.base import Encoder, as_encoder
from lfmmi.models.encoders.conformer import Conformer
from lfmmi.models.encoders.ensemble import Ensemble
from lfmmi.models.encoders.pretrained import Pretrained
from lfmmi.models.encoders.tdnnf import Tdnnf
from lfmmi.models.lm import LanguageModel
from lfmmi.models.provenance import portable_name
from lfmmi.models.specs import ensemble_members, is_ensemble
from lfmmi.models.transducer import TransducerModel
from lfmmi.support.registry import Registry
from lfmmi.support.settings import check_choice, configured


class _DescribedEnsemble(Ensemble):
    def __init__(self, input_dim: int, *, members: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__([build_encoder(member, input_dim)[0] for member in members])


MODELS: Registry[type[Model]] = Registry(
    "model.kind",
    "lfmmi.models.register_model",
    {"chain": ChainModel, "ctc": CtcModel, "transducer": TransducerModel, "lm": LanguageModel},
)
ENCODERS: Registry[type[Encoder]] = Registry(
    "model.encoder.kind",
    "lfmmi.models.register_encoder",
    {
        "tdnnf": Tdnnf,
        "conformer": Conformer,
        "pretrained": Pretrained,
        "ensemble": _DescribedEnsemble,
    },
)


def register_model(kind: str, model: type[Model]) -> None:
    """Make `model.kind=<kind>` build this class. See `Model` for what it must do."""
    if not (inspect.isclass(model) and issubclass(model, Model)):
        raise InputError("register_model takes a name, and then a subclass of lfmmi.models.Model.")
    name = model.__name__
    if missing := sorted(model.__abstractmethods__):
        raise InputError(f"{name} has no {' and no '.join(missing)}. Write that method.")
    check_choice(f"{name}.supervision", model.supervision, ["targets", "numerators"])
    for search in model.searches:
        check_choice(f"An entry of {name}.searches", search, Model.searches)
    MODELS.register(kind, model)


def register_encoder(kind: str, encoder: type[Encoder]) -> None:
    """Make `model.encoder.kind=<kind>` build this class. See `Encoder` for what it must do."""
    ENCODERS.register(kind, encoder)


def model_class(description: Mapping[str, Any]) -> type[Model]:
    return MODELS[description.get("kind")]


def is_pretrained(encoder: Mapping[str, Any]) -> bool:
    """Whether an encoder's description is of a pretrained one, or of an ensemble with one."""
    if is_ensemble(encoder):
        return any(map(is_pretrained, ensemble_members(encoder)))
    return bool(encoder) and _encoder_class(encoder).is_pretrained


def defining_options(encoder: Mapping[str, Any]) -> dict[str, Any]:
    """The part of an encoder's description that decides what its weights mean."""
    ignored = _encoder_class(encoder).training_options
    return {key: value for key, value in _portable_encoder(encoder).items() if key not in ignored}


def _encoder_class(encoder: Mapping[str, Any]) -> type[Encoder]:
    """The class to ask. A user may have registered a function, or a plain module."""
    entry = ENCODERS[encoder.get("kind")]
    return entry if inspect.isclass(entry) and issubclass(entry, Encoder) else Encoder


def portable_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A model's description without what ties it to the machine that trained it."""
    portable = dict(spec)
    if portable.get("backend") in BACKENDS:  # Each runs on one kind of device.
        portable["backend"] = "auto"
    if "encoder" in portable:
        portable["encoder"] = _portable_encoder(portable["encoder"])
    return portable


def _portable_encoder(encoder: Mapping[str, Any]) -> dict[str, Any]:
    portable = dict(encoder)
    if is_ensemble(encoder) and "members" in encoder:
        portable["members"] = [_portable_encoder(member) for member in encoder["members"]]
    if encoder["kind"] == "pretrained" and encoder.get("config") and encoder.get("name"):
        # With the architecture stored, the name only tells where the weights came from.
        portable["name"] = portable_name(f"hf:{encoder['name']}").removeprefix("hf:")
    return portable


def with_defaults(description: Mapping[str, Any]) -> dict[str, Any]:
    """The description with every option written out. The default encoder is the TDNN-F."""
    cls = model_class(description)
    complete = {"kind": description["kind"], **_options(cls, description)}
    if cls.takes_audio:
        encoder = {"kind": "tdnnf", **(description.get("encoder") or {})}
        complete["encoder"] = encoder | _options(ENCODERS[encoder["kind"]], encoder)
    return complete


def build_encoder(description: Mapping[str, Any], input_dim: int) -> tuple[Encoder, dict[str, Any]]:
    """Return the encoder, and its description with today's defaults written out."""
    cls = ENCODERS[description.get("kind")]
    options = _options(cls, description)
    encoder = as_encoder(configured(cls, "model.encoder", options, input_dim))
    options |= encoder.stored_options()
    return encoder, {"kind": description["kind"], **options}


def build_model(
    description: Mapping[str, Any],
    *,
    input_dim: int,
    num_classes: int,
    denominator: Graph | None,
    imported: bool,
) -> tuple[Model, dict[str, Any]]:
    """Return the model, and its description with today's defaults written out.

    A checkpoint stores the latter, so that a later change of a default cannot change its model.
    """
    cls = model_class(description)
    options = _options(cls, description)
    complete = {"kind": description["kind"]}
    arguments: list[Any] = [num_classes]
    if cls.takes_audio:
        encoder, complete["encoder"] = build_encoder(options.pop("encoder", None) or {}, input_dim)
        arguments.insert(0, encoder)
    if cls.supervision == "numerators":
        arguments += [denominator, imported]
    return configured(_builder(cls, arguments), "model", options), complete | options


def _builder(cls: type[Model], arguments: list[Any]) -> Callable[..., Model]:
    """`cls(*arguments, **options)`, with a signature of its options to check settings against.

    A subclass that takes `**options` is taken to pass them on, so its bases' options count too.
    """
    parameters: dict[str, inspect.Parameter] = {}
    hints: dict[str, Any] = {}
    for init in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
        own = list(inspect.signature(init).parameters.values())
        for index, parameter in enumerate(own):
            is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            is_filled = index <= len(arguments)  # `self` comes before them.
            if (is_positional and not is_filled) or parameter.kind is parameter.KEYWORD_ONLY:
                option = parameter.replace(kind=parameter.KEYWORD_ONLY)
                parameters.setdefault(parameter.name, option)
        hints = get_type_hints(init) | hints
        if own[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            break

    def build(**options: Any) -> Model:
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in options:
                raise InputError(f"model.{name} is not set. Add model.{name}=...")
        return cls(*arguments, **options)

    build.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    build.__annotations__ = hints
    return build


def _options(cls: type, description: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.default is not parameter.empty
    }
    return defaults | {key: value for key, value in description.items() if key != "kind"}
