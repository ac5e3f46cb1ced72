"""Decodes the PTX that Triton emits into the instructions of machine.c. It refuses any other."""

import re

import numpy as np

_ARITHMETIC = "add sub mul mad fma div rem min max neg abs ex2 and or xor not shl shr bfe mov selp"
_OTHERS = (
    "cvt setp pack ld_global ld_shared st_global st_shared bra ret "
    "bar bar_warp shfl redux_min redux_max ldmatrix"
)
OPCODES = f"{_ARITHMETIC} {_OTHERS}".split()
# Those that say how to round, or how closely to approximate, make no difference here.
_MODIFIERS = {"lo", "wide", "ftz", "rn", "approx", "full"}
_OUTCOMES = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6}
_UNORDERED = 8
_SPECIAL = ("%tid.x", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z")
_STATEMENT = re.compile(r"(?:@(!?)(%\w+)\s+)?([\w.:]+)\s*(.*);")
_OPERAND = re.compile(r"\{.*?\}|\[.*?\]|[^,\s]+")


class Program:
    """One kernel.

    Attributes:
        code: (instructions, fields) int32, laid out as machine.c's `Instruction`.
        parameters: their types. Their values go in the first of `constants`.
    """

    def __init__(self, ptx):
        head, _, body = ptx.partition("$L__func_begin0:")
        declared = re.findall(r"\.param \.(\w+).* (\w+_param_\d+)", head)
        self.parameters = [kind for kind, _ in declared]
        self.constants = [0] * len(declared)
        self.registers = {name: number for number, name in enumerate(_SPECIAL)}
        self._constants = {name: ~number for number, (_, name) in enumerate(declared)}
        rows, labels = [], {}
        for line in body.partition("$L__func_end0:")[0].splitlines():
            line = line.partition("//")[0].strip()
            if line.endswith(":"):
                labels[line[:-1]] = len(rows)
            elif line not in ("", "{", "}") and not line.startswith("."):
                rows += self._statement(line)
        self.code = np.array([[labels.get(x, x) for x in row] for row in rows], np.int32)

    def _statement(self, line):
        negated, guard, name, operands = _STATEMENT.fullmatch(line).groups()
        parts = _scalar_instructions(name.split("."), _OPERAND.findall(operands))
        for index, (opcode, result, source, operands, detail) in enumerate(parts):
            target, *inputs = [*operands, "0", "0", "0"][:4]
            yield [
                *(OPCODES.index(opcode), *_type(result), *_type(source)),
                *(self._operand(guard or "1"), bool(negated)),
                *map(self._operand, (target, *inputs)),
                *(detail, index == 0),
            ]

    def _operand(self, text):
        if text.startswith("%") and text not in _SPECIAL:
            assert re.fullmatch(r"%(p|r|rd|rs|f|fd)\d+", text), f"{text} is not simulated"
        if text[0] in "%_":
            return self.registers.setdefault(text, len(self.registers))
        if text not in self._constants:
            number = re.sub("^0[fd]", "0x", text.replace("global_smem", "0")).removesuffix("U")
            self._constants[text] = ~len(self.constants)
            self.constants.append(int(number, 0) % 2**64)
        return self._constants[text]


def _scalar_instructions(name, operands):
    """Yield the opcode, result type, source type, operands and detail of each element."""
    kind = name[-1]
    match name:
        case ["ret"] | ["bar", "sync"]:
            yield name[0], "b32", "b32", ["_"], 0
        case ["bar", "warp", "sync"]:
            yield "bar_warp", "b32", "b32", ["_"], 0
        case ["bra", *_]:
            yield "bra", "b32", "b32", ["_"], operands[0]
        case ["ld", "param", _]:
            as_bits = kind.replace("f", "b")
            yield "cvt", "b64", as_bits, [operands[0], operands[1].strip("[]")], 0
        case ["ld" | "st" as verb, "global" | "shared" | "shared::cta" as space, *_]:
            values, address = operands if verb == "ld" else operands[::-1]
            values, (base, offset), size = _vector(values), _address(address), _type(kind)[1] // 8
            for index, value in enumerate(values):
                place = [base, str(offset + index * size)]
                used = [value, *place] if verb == "ld" else ["_", *place, value]
                alignment = size if index else size * len(values)
                yield f"{verb}_{space.partition(':')[0]}", kind, kind, used, alignment
        case ["ldmatrix", "sync", "aligned", "m8n8", _, "shared", "b16"]:
            base, offset = _address(operands[1])
            for index, value in enumerate(_vector(operands[0])):
                yield "ldmatrix", "b32", "b32", [value, base, str(offset)], index
        case ["shfl", "sync", "bfly", "b32"] if operands[3:] == ["31", "-1"]:
            yield "shfl", kind, kind, operands[:3], 0
        case ["redux", "sync", "min" | "max" as which, "s32" | "u32"]:
            yield f"redux_{which}", kind, kind, operands[:2], 0
        case ["mov", _] if operands[0].startswith("{"):
            half = _type(kind)[1] // 2
            for value, shift in zip(_vector(operands[0]), (0, half), strict=True):
                yield "shr", kind, kind, [value, operands[1], str(shift)], 0
        case ["mov", _] if operands[1].startswith("{"):
            low, high = _vector(operands[1])
            yield "pack", kind, f"b{_type(kind)[1] // 2}", [operands[0], low, high], 0
        case ["cvt", "rn", "f16x2" | "bf16x2" as pair, "f32"]:
            result, high, low = operands
            yield "cvt", pair.removesuffix("x2"), kind, ["_low", low], 0
            yield "cvt", pair.removesuffix("x2"), kind, [result, high], 0
            yield "pack", "b32", "b16", [result, "_low", result], 0
        case ["cvt", result, _] | ["cvt", "rn", result, _]:
            yield "cvt", result, kind, operands, 0
        case ["setp", test, _] if test[:2] in _OUTCOMES:
            yield "setp", "pred", kind, operands, _OUTCOMES[test[:2]] | _UNORDERED * (len(test) > 2)
        case [opcode, *modifiers, _] if (
            opcode in _ARITHMETIC.split() and {*modifiers} <= _MODIFIERS
        ):
            yield opcode, kind, kind, operands, "ftz" in modifiers
        case _:
            raise NotImplementedError(f"{'.'.join(name)} is not simulated")


def _type(name):
    if name in ("pred", "bf16"):
        return (ord("u"), 1) if name == "pred" else (ord("B"), 16)
    assert re.fullmatch(r"[busf]\d+", name), f"{name} is not simulated"
    return ord(name[0].replace("b", "u")), int(name[1:])


def _vector(text):
    return [each.strip() for each in text.strip("{}").split(",")]


def _address(text):
    base, _, offset = text.strip("[]").partition("+")
    return base.strip(), int(offset or 0)
