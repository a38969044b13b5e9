// Plotly figures of fields: {data, layout} for Plotly.react.

import { line, sliceStart } from "./fields.js";

const MAX_MARKERS = 5000;
const DASHES = ["solid", "dash", "dot"];
const maps = await (await fetch(new URL("colour-maps.json", import.meta.url))).json();

/** Plotly reads a subset of HTML in every label. */
const plain = (text) => text.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Colours for values in [low, high]. A field with both signs gets a map centred on zero. */
export function colouring([low, high], isError) {
  const reach = Math.max(-low, high);
  if (isError) return { map: "error", range: [0, high > 0 ? high : 1] };
  if (!(low < high)) return { map: "sequential", range: [low - 1, low + 1] };
  if (Math.min(-low, high) > 0.2 * reach) return { map: "diverging", range: [-reach, reach] };
  return { map: "sequential", range: [low, high] };
}

export function heatMap(field, [across, up], index, colours, cutAt) {
  const start = sliceStart(field, [across, up], index);
  const trace = {
    type: "heatmap",
    x: across.nodes,
    y: up.nodes,
    z: up.nodes.map((_, j) => line(field, across, start + j * up.stride)),
    zsmooth: "fast",
    coloraxis: "coloraxis",
    hovertemplate: "%{z:.4~g} at (%{x:.3~g}, %{y:.3~g})<extra></extra>",
  };
  const bounds = (axis) => ({ range: [axis.nodes[0], axis.nodes.at(-1)], showgrid: false });
  const layout = frame(across.name, up.name, bounds(across), bounds(up), colours);
  const aspect = (across.stop - across.start) / (up.stop - up.start);
  if (aspect > 0.6 && aspect < 1.7) layout.yaxis.scaleanchor = "x";
  const cut = { type: "line", xref: "x domain", x0: 0, x1: 1, y0: cutAt, y1: cutAt };
  const style = { color: "rgba(128, 128, 128, 0.9)", width: 1, dash: "dot" };
  layout.shapes = cutAt === undefined ? [] : [{ ...cut, line: style }];
  return { data: [trace], layout };
}

/** `series` is a list of {label, field, tone}, all drawn along `axis`. */
export function lines(series, axis, index, [low, high]) {
  const own = (field) => field.axes.find(({ name }) => name === axis.name);
  const data = series.map(({ label, field, tone }, i) => ({
    type: "scatter",
    mode: { space: "lines", steps: "lines+markers" }[axis.kind] ?? "markers",
    name: plain(label),
    x: axis.points?.data ?? axis.nodes,
    y: line(field, own(field), sliceStart(field, [own(field)], index)),
    line: { color: colour(tone), width: 2, dash: DASHES[i] },
    marker: { color: colour(tone), size: 7 },
    hovertemplate: "%{y:.4~g}<extra></extra>",
  }));
  const margin = 0.08 * (high - low) || Math.abs(high) || 1;
  const name = axis.kind === "steps" ? "time" : (axis.domain?.[0] ?? axis).name;
  const layout = frame(name, "", {}, { range: [low - margin, high + margin] });
  if (axis.kind === "component") layout.xaxis.dtick = Math.ceil(axis.size / 8);
  layout.hovermode = "x";
  layout.showlegend = series.length > 1;
  layout.legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
  return { data, layout };
}

/** Values at query points, over their first two coordinates. Very many points are thinned. */
export function scattered(field, axis, index, colours) {
  const { points, domain } = axis;
  const values = line(field, axis, sliceStart(field, [axis], index));
  const kept = axis.nodes.filter((i) => i % Math.ceil(axis.size / MAX_MARKERS) === 0);
  const [x, y] = [0, 1].map((column) => kept.map((i) => points.data[i * domain.length + column]));
  const trace = {
    type: "scatter",
    mode: "markers",
    x,
    y,
    marker: { color: kept.map((i) => values[i]), coloraxis: "coloraxis", size: 7 },
    hovertemplate: "%{marker.color:.4~g} at (%{x:.3~g}, %{y:.3~g})<extra></extra>",
  };
  const note = kept.length < axis.size ? ` (${kept.length} of ${axis.size} points shown)` : "";
  return { data: [trace], layout: frame(domain[0].name + note, domain[1].name, {}, {}, colours) };
}

function frame(across, up, xaxis, yaxis, colours) {
  const axis = (name) => ({
    title: { text: plain(name), standoff: 4 },
    constrain: "domain",
    automargin: true,
    fixedrange: true, // Zooming would take the drag from sketching, and from scrolling on a phone.
    zeroline: false,
    ticks: "outside",
    ticklen: 3,
    exponentformat: "e",
    gridcolor: colour("grid"),
    tickcolor: colour("line"),
  });
  return {
    xaxis: { ...axis(across), ...xaxis },
    yaxis: { ...axis(up), ...yaxis },
    ...(colours && { coloraxis: colourAxis(colours) }),
    margin: { l: 40, r: colours ? 68 : 10, t: 8, b: 34, pad: 0 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    paper_bgcolor: colour("surface"),
    plot_bgcolor: colour("surface"),
    dragmode: false,
  };
}

function colourAxis({ map, range: [cmin, cmax] }) {
  const colorscale = maps[map].map((shade, i) => [i / (maps[map].length - 1), shade]);
  const colorbar = { thickness: 10, outlinewidth: 0, x: 1, xpad: 7, ypad: 0, tickformat: ".3~g" };
  return { colorscale, cmin, cmax, colorbar };
}
