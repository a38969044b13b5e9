"""The Triton kernels of a fused Fourier network.

Every operand of a matrix product is a tuple of float16 planes. One plane is plain float16. Two hold
a float32 as `high + low / 2048`, which keeps 22 bits. Three float16 products then give a float32
product, and the network runs faster that way than in TF32.

Grid and batch sizes are run-time arguments, so a new shape compiles nothing.
"""

# Triton compiles whatever follows a `return`, so each branch on a constant needs its `else`.
# ruff: noqa: RET505
# mypy: ignore-errors
import triton
import triton.language as tl

LOW_SCALE = tl.constexpr(2048.0)


@triton.jit
def _load(planes, start, offsets, mask):
    other: tl.constexpr = None if mask is None else 0.0
    high = tl.load(planes[0] + start + offsets, mask, other)
    if len(planes) == 2:
        return high, tl.load(planes[1] + start + offsets, mask, other)
    else:
        return (high,)


@triton.jit
def _store(planes, start, offsets, value, mask):
    for plane in tl.static_range(len(planes)):
        tl.store(planes[plane] + start + offsets, value[plane], mask)


@triton.jit
def _split(x, like):
    """`x` in as many planes as `like` has."""
    high = x.to(tl.float16)
    if len(like) == 2:
        return high, ((x - high.to(tl.float32)) * LOW_SCALE).to(tl.float16)
    else:
        return (high,)


@triton.jit
def _whole(x):
    if len(x) == 2:
        return x[0].to(tl.float32) + x[1].to(tl.float32) * (1 / LOW_SCALE)
    else:
        return x[0].to(tl.float32)


@triton.jit
def _product(a, b):
    if len(a) == 2:
        return tl.dot(a[0], b[0], tl.dot(a[0], b[1], tl.dot(a[1], b[0])) * (1 / LOW_SCALE))
    else:
        return tl.dot(a[0], b[0])


@triton.jit
def _accumulate(a, b, high, low):
    """`_product` for a long sum, whose terms need not wait for each other."""
    if len(a) == 2:
        low = tl.dot(a[0], b[1], tl.dot(a[1], b[0], low))
    return tl.dot(a[0], b[0], high), low


@triton.jit
def _block(ROWS: tl.constexpr, COLUMNS: tl.constexpr, row_stride, column_stride):
    return tl.arange(0, ROWS)[:, None] * row_stride + tl.arange(0, COLUMNS)[None, :] * column_stride


@triton.jit
def _gelu(x, like):
    """max(x, 0) − |x| Q(|x|), by a minimax fit to log₂ of the normal tail Q. NaN stays NaN.

    It is within 1e-7 for two planes, and 6e-7 for one.
    """
    if len(like) == 2:
        t = tl.minimum(tl.abs(x), 9.0)
        p = ((2.7668475e-05 * t - 0.00072053343) * t + 0.0079164645) * t - 0.053151298
        p = ((p * t - 0.45896968) * t - 1.15113676) * t - 0.99999934
    else:
        t = tl.abs(x)
        p = (-0.00049250929 * t + 0.0072296369) * t - 0.052220883
        p = ((p * t - 0.45952630) * t - 1.1510181) * t - 1.0000033
    return tl.maximum(x, 0.0) - tl.abs(x) * tl.exp2(p)


@triton.jit
def _fetch(planes):
    """Loads pointers, and passes values through."""
    if planes[0].dtype.is_ptr():
        return _load(planes, 0, 0, None)
    else:
        return planes


@triton.jit
def _weight(planes, IN: tl.constexpr, OUT: tl.constexpr, RESIDENT: tl.constexpr):
    """An [out, in] matrix as a right operand: held from now on, or fetched at each use."""
    pointers = [plane + _block(IN, OUT, 1, IN) for plane in planes]
    if RESIDENT:
        return _fetch(pointers)
    else:
        return pointers


@triton.jit
def _open(mlp, IN: tl.constexpr, HIDDEN: tl.constexpr, OUT: tl.constexpr, RESIDENT: tl.constexpr):
    """An MLP is (bias, chunk, ...), where a chunk is `HIDDEN` units' (weight, bias, weight).

    With no hidden layer it is (bias, weight).
    """
    if HIDDEN == 0:
        return mlp[0], _weight(mlp[1], IN, OUT, RESIDENT)
    else:
        opened = (mlp[0],)
        for index in tl.static_range(1, len(mlp)):
            first = _weight(mlp[index][0], IN, HIDDEN, RESIDENT)
            opened += ((first, mlp[index][1], _weight(mlp[index][2], HIDDEN, OUT, RESIDENT)),)
        return opened


@triton.jit
def _affine(product, unit, bias):
    return product * unit + tl.load(bias + tl.arange(0, product.shape[1]))[None, :]


@triton.jit
def _mlp(x, mlp, unit):
    """`x` is in `unit`s, and the result is not."""
    if len(mlp[1]) < 3:
        y = _product(x, _fetch(mlp[1]))
    else:
        for index in tl.static_range(1, len(mlp)):
            h = _gelu(_affine(_product(x, _fetch(mlp[index][0])), unit, mlp[index][1]), x)
            part = _product(_split(h * (1 / unit), x), _fetch(mlp[index][2]))
            if index == 1:
                y = part
            else:
                y += part
    return _affine(y, unit, mlp[0])


@triton.jit
def _neighbour(index, tap, size, PERIODIC: tl.constexpr):
    index += tap - 1
    if PERIODIC:
        index = tl.where(index < 0, index + size, tl.where(index >= size, index - size, index))
    return index, (index >= 0) & (index < size)


@triton.jit
def _tap(x, tap, row, nodes, grid, P: tl.constexpr):
    """The tile's neighbours in one direction."""
    source, channels = row, tl.arange(0, P.width)[None, :]
    cells, _ = _neighbour(nodes, tap % 3, grid[2], P.wraps & 1)
    if P.taps >= 9:
        index, inside = _neighbour(row % grid[1], tap // 3 % 3, grid[1], P.wraps & 2)
        source, cells = source + index - row % grid[1], tl.where(inside, cells, -1)
    if P.taps >= 27:
        index, inside = _neighbour(row // grid[1] % grid[0], tap // 9, grid[0], P.wraps & 4)
        source += (index - row // grid[1] % grid[0]) * grid[1]
        cells = tl.where(inside, cells, -1)
    mask = ((cells >= 0) & (cells < grid[2]))[:, None] & (channels < P.stride)
    start = source.to(tl.int64) * grid[2] * P.stride
    return _load(x, start, cells[:, None] * P.stride + channels, mask)


@triton.jit
def _tap_weight(weight, tap, P: tl.constexpr):
    return _load(weight, tap * P.width * P.width, _block(P.width, P.width, 1, P.width), None)


@triton.jit
def _stencil(x, weight, row, nodes, grid, P: tl.constexpr):
    """The stencil's product, as two accumulators."""
    high, low = tl.zeros((P.tile, P.width), tl.float32), tl.zeros((P.tile, P.width), tl.float32)
    if P.resident_taps:
        for tap in tl.static_range(P.taps):
            high, low = _accumulate(_tap(x, tap, row, nodes, grid, P), weight[tap], high, low)
    else:
        for tap in tl.range(P.taps, num_stages=P.stages):
            a, b = _tap(x, tap, row, nodes, grid, P), _tap_weight(weight, tap, P)
            high, low = _accumulate(a, b, high, low)
    return high, low


@triton.jit
def _lift(x, lift, row, nodes, grid, unit, P: tl.constexpr):
    inputs, inside = x
    balance, mlp, like = lift
    channels = tl.arange(0, P.inputs_padded)[None, :]
    present = nodes < grid[2]
    start = inputs + row.to(tl.int64) * grid[2] * P.inputs
    mask = present[:, None] & (channels < P.inputs)
    values = tl.load(start + nodes[:, None] * P.inputs + channels, mask, 0.0)
    h = _mlp(_split(values * (tl.load(balance + channels) * (1 / unit)), like), mlp, unit)
    if P.margins:
        h *= tl.load(inside + row % (grid[0] * grid[1]) * grid[2] + nodes, present, 0.0)[:, None]
    return h


@triton.jit
def _fourier_block(x, block, row, nodes, grid, unit, P: tl.constexpr):
    activations, spectrum, inverse = x
    local, bias, gate, mlp = block
    channels, waves = tl.arange(0, P.width)[None, :], tl.arange(0, P.waves_padded)
    if P.taps > 1:
        high, low = _stencil(activations, local, row, nodes, grid, P)
    start = row.to(tl.int64) * grid[2] * P.stride
    mask = (nodes < grid[2])[:, None] & (channels < P.stride)
    own = _load(activations, start, nodes[:, None] * P.stride + channels, mask)
    start = row.to(tl.int64) * (P.waves * P.stride)
    mask = (waves < P.waves)[:, None] & (channels < P.stride)
    modes = _load(spectrum, start, waves[:, None] * P.stride + channels, mask)
    basis = _load(inverse, 0, nodes[:, None] * P.waves_padded + waves[None, :], None)
    if P.taps == 1:
        zeros = tl.zeros((P.tile, P.width), tl.float32)
        high, low = _accumulate(own, _fetch(local), zeros, zeros)
    h, low = _accumulate(basis, modes, high, low)
    if len(own) == 2:
        h += low * (1 / LOW_SCALE)
    h = _affine(h, unit, bias)
    if P.inner_activation:
        h = _gelu(h, own)
    if P.has_mlp:
        h = _mlp(_split(h * (1 / unit), own), mlp, unit)
        h += _whole(own) * (tl.load(gate + channels) * unit)
    if P.outer_activation:
        h = _gelu(h, own)
    return h


@triton.jit
def _open_pass(weights, like, P: tl.constexpr):
    if P.lifts:
        return weights[0], _open(weights[1], P.inputs_padded, P.hidden, P.width, P.resident), like
    else:
        local, bias, gate, mlp = weights
        if P.taps == 1:
            local = _weight(local, P.width, P.width, P.resident)
        elif P.resident_taps:
            taps = ()
            for tap in tl.static_range(P.taps):
                taps += (_tap_weight(local, tap, P),)
            local = taps
        if P.has_mlp:
            mlp = _open(mlp, P.width, P.hidden, P.width, P.resident)
        return local, bias, gate, mlp


@triton.jit(do_not_specialize=["slabs", "rows", "size", "splits", "span", "share", "tiles"])
def rows_kernel(
    x, weights, y, head, peaks, gain, slabs, rows, size, splits, span, share, tiles, P: tl.constexpr
):
    """One pass over the activations.

    A row is `splits` segments of `span` tiles, and a program takes a `share` of all the `tiles`.
    `x` is the lift's (inputs, inside) or a block's (activations, spectrum, inverse). `y` is
    (activations, spectrum, forward), or the outputs if `head` projects. Values are stored in units
    that grow with the sample's peak input, so that float16 cannot overflow on a huge one.
    """
    like = y[0] if P.lifts else x[0]
    opened = _open_pass(weights, like, P)
    if P.projects:
        projection = _open(head, P.width, P.head, P.outputs_padded, P.resident)
    grid, first = (slabs, rows, size), tl.program_id(0) * share
    waves = tl.arange(0, P.waves_padded)[:, None]
    channels = tl.arange(0, P.outputs_padded if P.projects else P.width)[None, :]
    total = tl.zeros((P.waves_padded, P.width), tl.float32)
    for step in tl.range(tl.minimum(share, tiles - first), num_stages=P.prefetch):
        tile = first + step
        row = tile // (splits * span)
        nodes = tile % (splits * span) * P.tile + tl.arange(0, P.tile)
        present, before = (nodes < size)[:, None], row.to(tl.int64) * size
        unit = tl.maximum(1.0, tl.load(peaks + row // (slabs * rows)) * gain)
        if P.lifts:
            h = _lift(x, opened, row, nodes, grid, unit, P)
        else:
            h = _fourier_block(x, opened, row, nodes, grid, unit, P)
        planes = _split(h * (1 / unit), like)
        if P.projects:
            place = y + before * P.outputs + nodes[:, None] * P.outputs + channels
            tl.store(place, _mlp(planes, projection, unit), present & (channels < P.outputs))
        else:
            basis = _load(y[2], 0, waves + nodes[None, :] * P.waves_padded, None)
            offsets = nodes[:, None] * P.stride + channels
            _store(y[0], before * P.stride, offsets, planes, present & (channels < P.stride))
            total += _product(basis, planes)
            if tile % span == span - 1:
                start = (tile // span).to(tl.int64) * (P.waves * P.stride)
                mask = (waves < P.waves) & (channels < P.stride)
                _store(
                    y[1], start, waves * P.stride + channels, _split(total * (1 / size), like), mask
                )
                total = tl.zeros((P.waves_padded, P.width), tl.float32)


@triton.jit(do_not_specialize=["height", "depth"])
def transform_kernel(matrix, x, y, height, depth, columns, T: tl.constexpr):
    """y[group] = matrix @ x[group]. The matrix is padded to whole blocks."""
    across, down = tl.cdiv(columns, T.columns), tl.cdiv(height, T.rows)
    group = (tl.program_id(0) // (across * down)).to(tl.int64)
    m = tl.program_id(0) // across % down * T.rows + tl.arange(0, T.rows)[:, None]
    n = tl.program_id(0) % across * T.columns + tl.arange(0, T.columns)[None, :]
    stride = tl.cdiv(depth, T.depth) * T.depth
    total = tl.zeros((T.rows, T.columns), tl.float32)
    for start in range(0, depth, T.depth):
        k = start + tl.arange(0, T.depth)
        a = _load(matrix, 0, m * stride + k[None, :], None)
        mask = (k < depth)[:, None] & (n < columns)
        total += _product(a, _load(x, group * depth * columns, k[:, None] * columns + n, mask))
    mask = (m < height) & (n < columns)
    _store(y, group * height * columns, m * columns + n, _split(total, y), mask)


@triton.jit(do_not_specialize=["samples", "modes"])
def mix_kernel(x, weight, y, samples, modes, M: tl.constexpr):
    """Multiplies [samples, re/im, modes, channels] by weights [modes, re/im, out, in]."""
    PARTS: tl.constexpr = (M.stride + M.outputs - 1) // M.outputs
    mode, blocks = tl.program_id(0) // PARTS % modes, tl.program_id(0) // PARTS // modes
    sample = blocks * M.samples + tl.arange(0, M.samples)[:, None]
    inputs = tl.arange(0, M.width)
    outputs = tl.program_id(0) % PARTS * M.outputs + tl.arange(0, M.outputs)[None, :]
    place, half = (sample.to(tl.int64) * 2 * modes + mode) * M.stride, modes * M.stride
    mask = (sample < samples) & (inputs < M.stride)[None, :]
    real = _load(x, 0, place + inputs[None, :], mask)
    imaginary = _load(x, half, place + inputs[None, :], mask)
    start, offsets = (
        mode.to(tl.int64) * (2 * M.width * M.width),
        inputs[:, None] + outputs * M.width,
    )
    a = _load(weight, start, offsets, None)
    b = _load(weight, start + M.width * M.width, offsets, None)
    mask = (sample < samples) & (outputs < M.stride)
    _store(y, 0, place + outputs, _split(_product(real, a) - _product(imaginary, b), y), mask)
    _store(y, half, place + outputs, _split(_product(real, b) + _product(imaginary, a), y), mask)
