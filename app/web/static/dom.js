// Building the page. Strings only ever become text nodes or properties, never markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== false));
  return node;
}

export const button = (label, onclick) => element("button", { type: "button", onclick }, label);

/** A table's head and body. The first cell of each row names it, and a lone other fills it. */
export function tableParts(headings, rows) {
  const span = (cells) => (cells.length === 1 ? headings.length - 1 : 1);
  const row = ([name, ...cells]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      ...cells.map((cell) => element("td", { colSpan: span(cells) }, cell)),
    );
  const head = headings.map((heading) => element("th", { scope: "col" }, heading));
  return [element("thead", {}, element("tr", {}, ...head)), element("tbody", {}, ...rows.map(row))];
}

export function say(note, text, failed = false) {
  note.textContent = text;
  note.classList.toggle("failure", failed);
}

/** Fix the sizes of these elements, and give the function that frees them. */
export function holdStill(nodes) {
  const boxes = nodes.map((node) => node.getBoundingClientRect());
  nodes.forEach((node, i) => {
    const [width, height] = [boxes[i].width, boxes[i].height].map((size) => `${size}px`);
    const { margin } = getComputedStyle(node);
    Object.assign(node.style, { flex: "none", width, height, margin, overflow: "clip" });
  });
  const loose = { flex: "", width: "", height: "", margin: "", overflow: "" };
  return () => nodes.forEach((node) => Object.assign(node.style, loose));
}

export function save(href, filename) {
  element("a", { href, download: filename }).click();
}

export function saveBlob(blob, filename) {
  const href = URL.createObjectURL(blob);
  save(href, filename);
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Make `trigger` open the file input `chooser`, and hand the chosen file to `use`. */
export function onFile(trigger, chooser, use) {
  trigger.onclick = () => chooser.click();
  chooser.onchange = () => {
    const [file] = chooser.files;
    chooser.value = ""; // Or choosing the same file again would not count as a change.
    if (file) use(file);
  };
}
