"""Reads the library's constructor arguments, and refuses by name any that cannot be honoured."""

from typing import Any

from data_gen.errors import InputError
from data_gen.formats.readers.pickles import Call, Name
from models.architectures.neuraloperator import ACTIVATIONS, Release

_DIRECT = ("FNO", "TFNO")
_BY_AXIS = tuple(f"{name}{n}d" for name in _DIRECT for n in (1, 2, 3))
_AXIS_MODES = ("n_modes_height", "n_modes_width", "n_modes_depth")
_POSITIONS = "n_modes in_channels out_channels hidden_channels n_layers lifting_channel_ratio"
_POSITIONS += " projection_channel_ratio positional_embedding non_linearity norm complex_data"
# These are read below, show in the weights, or do nothing to a trained model's answers.
_KNOWN = """_name _version args verbose use_channel_mlp channel_mlp_dropout channel_mlp_expansion
    channel_mlp_skip fno_skip resolution_scaling_factor domain_padding fno_block_precision
    stabilizer max_n_modes factorization rank fixed_rank_modes implementation decomposition_kwargs
    separable preactivation conv_module"""
# All came after the shift was fixed. The symmetry changes only what a GPU's library computes.
_AFTER_2_0 = {"enforce_hermitian_symmetry", "norm_groups", "conv_bias_kernel"}
_MODULE_DEFAULTS = {"approximate": "none", "negative_slope": 0.01, "alpha": 1, "beta": 1}
_MODULE_DEFAULTS |= {"threshold": 20, "inplace": False}


def named_arguments(recorded: dict[str, Any]) -> dict[str, Any]:
    """Every argument by name, once it is known that all can be honoured."""
    kind, positional = recorded.get("_name", "FNO"), tuple(recorded.get("args", ()))
    if kind not in _DIRECT + _BY_AXIS:
        raise InputError("model", f"a {_shown(kind)}", "an FNO or a TFNO")
    positions = _POSITIONS.split()
    if kind in _BY_AXIS:
        positions = [*_AXIS_MODES[: int(kind[-2])], "hidden_channels"]
    if len(positional) > len(positions):
        raise InputError("args", f"{len(positional)} by position", f"at most {len(positions)}")
    # The library records its defaults even for arguments that were passed by position.
    arguments = recorded | dict(zip(positions, positional, strict=False))
    if kind in _BY_AXIS:
        arguments["n_modes"] = [arguments[name] for name in positions[:-1]]
    # Release 1 takes any keyword and ignores it. A later one may give it a meaning.
    known = {*_POSITIONS.split(), *_KNOWN.split(), *_AFTER_2_0}
    for name in () if Release.ONE in releases(arguments) else arguments:
        if name not in known:
            raise InputError(str(name), "an option that is newer than this importer", "none")
    _require(arguments, "complex_data", (False, None))
    _require(arguments, "conv_bias_kernel", (1,))
    _require(arguments, "fno_block_precision", ("full",))
    _require(arguments, "norm", (None, "instance_norm", "group_norm", "batch_norm"))
    convolution = Name("neuralop.layers.spectral_convolution", "SpectralConv")
    _require(arguments, "conv_module", (convolution,))
    _require(arguments, "domain_padding_mode", ("one-sided", "symmetric"))
    factor = arguments.get("resolution_scaling_factor")
    if not (isinstance(factor, list) and all(item == 1 for item in factor)):
        _require(arguments, "resolution_scaling_factor", (None, 1))
    return arguments


def releases(arguments: dict[str, Any]) -> list[Release]:
    """Those that could have recorded these arguments. The recorded `_version` never changes."""
    if "domain_padding_mode" in arguments:
        return [Release.ONE, Release.TWO]
    found = [] if _AFTER_2_0 & arguments.keys() else [Release.TWO]
    found.append(Release.SHIFT_FIXED)
    # An FNO records every argument that it has, and a TFNO only those that it was given.
    if "conv_bias_kernel" in arguments or "conv_module" not in arguments:
        found.append(Release.ACTIVATION_FIXED)
    return found


def _require(arguments: dict[str, Any], name: str, allowed: tuple[Any, ...]) -> None:
    value = arguments.get(name, allowed[0])
    if (value.lower() if isinstance(value, str) else value) not in allowed:
        raise _refusal(name, value, " or ".join(map(_shown, allowed)))


def _refusal(name: str, value: Any, expected: str) -> InputError:
    return InputError(name, _shown(value), expected, "Other values cannot be imported.")


def _shown(value: Any) -> str:
    value = value.function if isinstance(value, Call) else value
    if isinstance(value, Name):
        return value.name
    return str(value) if isinstance(value, str | int | float | None) else type(value).__name__


def activation(arguments: dict[str, Any]) -> str:
    given = function = arguments.get("non_linearity", Name("torch", "gelu"))
    state: dict[str, Any] = {}
    if isinstance(given, Call) and given.function.name == "getattr":
        # How torch.tanh and its like are pickled.
        function = Name(given.arguments[0].module, given.arguments[1])
    elif isinstance(given, Call):
        function, state = given.function, given.state or {}
    usual = all(state.get(key, value) == value for key, value in _MODULE_DEFAULTS.items())
    if isinstance(function, Name) and function.module.split(".")[0] == "torch" and usual:
        for name in ACTIVATIONS:
            if name.replace("_", "") == function.name.lower().replace("_", ""):
                return name
    raise _refusal("non_linearity", given, f"torch's {', '.join(ACTIVATIONS)}, with no settings")


def norm_groups(arguments: dict[str, Any], width: int) -> int:
    honoured = arguments.get("norm") == "group_norm" and Release.ONE not in releases(arguments)
    groups = arguments.get("norm_groups", 1) if honoured else 1
    if not isinstance(groups, int) or groups < 1 or width % groups:
        raise _refusal("norm_groups", groups, f"a divisor of {width}")
    return groups


def bounds(arguments: dict[str, Any], dimensions: int) -> Any:
    embedding = arguments.get("positional_embedding", "grid")
    if embedding is None or embedding == "grid":
        return [(0, 1)] * dimensions if embedding else []
    grids = [Name("neuralop.layers.embeddings", f"GridEmbedding{n}D") for n in ("2", "N")]
    if isinstance(embedding, Call) and embedding.function in grids:
        return embedding.state["grid_boundaries"]
    raise _refusal("positional_embedding", embedding, "grid, None or a GridEmbeddingND")


def padding(arguments: dict[str, Any], dimensions: int) -> list[tuple[float, float]]:
    shares = arguments.get("domain_padding")
    shares = [shares] * dimensions if isinstance(shares, int | float) else shares
    # The library takes a number or a list, and silently ignores a tuple.
    if not isinstance(shares, list) or sum(shares) <= 0:
        return []
    if len(shares) != dimensions or min(shares) < 0:
        raise _refusal("domain_padding", shares, f"{dimensions} shares of at least 0")
    both = arguments.get("domain_padding_mode", "symmetric").lower() == "symmetric"
    return [(share * both, share) for share in shares]
