"""The guard's parts keep their arrays in one flat table, each part under a name of its own."""

from data_gen.signature import Arrays


def named(name: str, state: Arrays) -> Arrays:
    return {f"{name}.{key}": value for key, value in state.items()}


def under(state: Arrays, name: str) -> Arrays:
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
