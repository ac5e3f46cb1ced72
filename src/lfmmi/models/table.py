"""Building a model from its description: plain values, as in `conf/model/` and in checkpoints.

A `kind` is only ever looked up in these tables, so a description cannot name code to run.
"""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.models.base import AcousticModel, Model
from lfmmi.models.chain import ChainModel
from lfmmi.models.ctc import CtcModel
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.encoders.conformer import Conformer
from lfmmi.models.encoders.tdnnf import Tdnnf
from lfmmi.models.lm import LanguageModel
from lfmmi.models.transducer import TransducerModel
from lfmmi.settings import configured, suggestion

Entry = TypeVar("Entry")

_MODELS: dict[str, type[Model]] = {
    "chain": ChainModel,
    "ctc": CtcModel,
    "transducer": TransducerModel,
    "lm": LanguageModel,
}
_ENCODERS: dict[str, type[Encoder]] = {"tdnnf": Tdnnf, "conformer": Conformer}


def register_encoder(kind: str, encoder: type[Encoder]) -> None:
    """Make `model.encoder.kind=<kind>` build this class. See `Encoder` for what it must do."""
    if _ENCODERS.setdefault(kind, encoder) is not encoder:
        raise InputError(f"There is already an encoder of kind {kind!r}. Choose another name.")


def model_class(description: Mapping[str, Any]) -> type[Model]:
    return _look_up(_MODELS, "model", description)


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
    if issubclass(cls, AcousticModel):
        encoder = options.pop("encoder", {})
        encoder_class = _look_up(_ENCODERS, "model.encoder", encoder)
        encoder_options = _options(encoder_class, encoder)
        arguments.insert(0, configured(encoder_class, "model.encoder", encoder_options, input_dim))
        complete["encoder"] = {"kind": encoder["kind"], **encoder_options}
    if cls.supervision == "numerators":
        arguments += [denominator, imported]
    return configured(cls, "model", options, *arguments), complete | options


def _look_up(table: Mapping[str, Entry], section: str, description: Mapping[str, Any]) -> Entry:
    kind = str(description.get("kind"))
    if kind not in table:
        raise InputError(
            f"There is no {section} of kind {kind!r}. {suggestion(kind, table)} "
            "An encoder of your own must be registered first, with lfmmi.models.register_encoder."
        )
    return table[kind]


def _options(cls: type, description: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.default is not parameter.empty
    }
    return defaults | {key: value for key, value in description.items() if key != "kind"}
