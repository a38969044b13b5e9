"""Potential flow past a cylinder, in closed form. The speed is NaN inside the cylinder."""

import numpy as np

PARAMETERS = {"radius": (0.1, 0.22), "offset": (-0.15, 0.15), "inflow": (1.0, 5.0)}


def nodes(grid=(24, 16)):
    return np.linspace(0, 1.5, grid[0]), np.linspace(0, 1, grid[1])


def solve(radius, offset, inflow, x, y):
    z = (x[:, None] - 0.6) + 1j * (y - 0.5 - offset)
    return np.where(np.abs(z) > radius, inflow * np.abs(1 - (radius / z) ** 2), np.nan)


def runs(count, seed=0, grid=(24, 16)):
    design = np.random.default_rng(seed).uniform(*np.transpose([*PARAMETERS.values()]), (count, 3))
    x, y = nodes(grid)
    speed = np.stack([solve(*row, x, y) for row in design])
    return dict(zip(PARAMETERS, design.T, strict=True)) | {"speed": speed, "x": x, "y": y}


def write_runs(folder, count, seed=0, grid=(24, 16)):
    """A subfolder for each run, and a table of their parameters. Returns the arrays."""
    arrays, rows = runs(count, seed, grid), [",".join(["run", *PARAMETERS])]
    for index, speed in enumerate(arrays["speed"]):
        name = f"run_{index + 1:03}"
        (folder / name).mkdir(parents=True)
        np.savez(folder / name / "field.npz", speed=speed, x=arrays["x"], y=arrays["y"])
        rows.append(",".join([name, *(repr(float(arrays[p][index])) for p in PARAMETERS)]))
    (folder / "params.csv").write_text("\n".join(rows) + "\n")
    return arrays
