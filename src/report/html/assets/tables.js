// The table of lines that changed, and the histogram of block sizes.
"use strict";

const cell = (...children) => element("td", {}, ...children);
const numberCell = (text) => element("td", { className: "number" }, text);

function barCell(className, share) {
  const bar = element("span", { className: `bar ${className}` });
  bar.style.width = `${share * 100}%`;
  return element("td", { className: "bars" }, bar);
}

/** A heading that ends in `#` is over numbers. */
function table(headings, rows) {
  const heading = (text) => element("th", { className: text.endsWith("#") ? "number" : "" }, text.replace(/#$/, ""));
  const head = element("thead", {}, element("tr", {}, ...headings.map(heading)));
  return element("table", {}, head, element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells))));
}

/** `span` is the number of iterations between the lines' two sizes, or nothing if there is only one size. */
function showLines(lines, { count, span, unit, signed, colours }) {
  const change = (line) => line.after - line.before;
  const changed = lines.filter(change).sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
  const row = (line) => {
    const { name, place, source } = line.frame;
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colours?.get(line.key) ?? colour("band-rest");
    const history = () => [bytes(change(line) / span, true), bytes(line.before), bytes(line.after)].map(numberCell);
    return [
      element("td", { className: "place", title: name }, colours ? swatch : "", place || name),
      element("td", { className: "source" }, element("code", {}, source ?? (place ? name : ""))),
      numberCell(bytes(change(line), signed)),
      barCell(change(line) > 0 ? "grew" : "shrank", Math.abs(change(line) / change(changed[0]))),
      ...(span ? history() : []),
    ];
  };
  const headings = [
    "Line",
    "Code",
    signed ? "Change#" : "Live#",
    "",
    ...(span ? [`Per ${unit}#`, "From#", "To#"] : []),
  ];
  const content = changed.length ? table(headings, changed.slice(0, count).map(row)) : "No line changed.";
  byId("lines").replaceChildren(content);
  byId("more-lines").hidden = changed.length <= count;
  byId("more-lines").textContent = `Show more of the ${grouped(changed.length)} lines`;
}

function showSizes({ sizes }) {
  const all = sizes.flatMap(([, classes]) => classes);
  const largest = Math.max(1, ...all.map(([, , size]) => size));
  const bounds = [...new Set(all.map(([upTo]) => upTo))].sort((a, b) => a - b);
  const cells = (bound, classes) => {
    const [, blocks, size] = classes.find(([upTo]) => upTo === bound) ?? [bound, 0, 0];
    return [numberCell(grouped(blocks)), numberCell(bytes(size)), barCell("size", size / largest)];
  };
  const row = (bound) => [cell(bytes(bound)), ...sizes.flatMap(([, classes]) => cells(bound, classes))];
  const headings = ["Up to", ...sizes.flatMap(([title]) => [`Blocks ${title}#`, "Bytes#", ""])];
  byId("sizes").parentElement.hidden = !sizes.length;
  byId("sizes").replaceChildren(bounds.length ? table(headings, bounds.map(row)) : "No live blocks.");
}
