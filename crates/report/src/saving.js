
// Saves figures and tables as they are shown.
const SVG = "http://www.w3.org/2000/svg";

function save(words, extension, type, contents) {
  const stem = words.join(" ").replace(/[^\p{L}\p{N}.-]+/gu, "_").replace(/^[_.-]+|_$/g, "");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([contents], { type }));
  link.download = `${stem}.${extension}`;
  link.click();
}

function append(parent, name, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(SVG, name));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text.replace(/\p{Cc}/gu, " ");
  return element;
}

// The title, the setting, the legend and the panels as one drawing. It relies on no style sheet and no nested drawing,
// which editors and converters treat in different ways.
function combine(figure, title, setting) {
  const size = (part, side) => Number(part.getAttribute(side));
  const panels = all(".panels > svg", figure);
  const [margin, each] = [8, size(panels[0], "width")];
  const across = panels.length === 4 ? 2 : Math.min(panels.length, Math.floor(1050 / each));
  const width = Math.min(1050, across * each);
  const drawing = document.createElementNS(SVG, "svg");
  append(drawing, "title", {}, `${title}. ${setting}`);
  append(drawing, "desc", {}, figure.querySelector("figcaption").textContent);
  const paper = append(drawing, "rect", { fill: "#fff" });
  let bottom = margin;
  for (const [text, fontSize, weight] of [[title, 15, "bold"], [setting, 12, "normal"]]) {
    const characters = Math.floor(width / (0.58 * fontSize));
    for (const line of text.match(new RegExp(`.{1,${characters}}(?: |$)|.{${characters}}`, "gsu")) ?? []) {
      bottom += fontSize + 4;
      append(drawing, "text", { x: margin, y: bottom - 4, "font-size": fontSize, "font-weight": weight }, line);
    }
  }
  for (const parts of [all(".legend > svg", figure).filter(isShown), panels]) {
    let [x, y] = [Infinity, bottom];
    for (const part of parts) {
      if (x + size(part, "width") > width) [x, y] = [0, bottom];
      const transform = `translate(${margin + x} ${y}) scale(${size(part, "width") / part.viewBox.baseVal.width})`;
      const inherited = ["fill", "font-size", "stroke-linejoin"].map((name) => [name, part.getAttribute(name)]);
      append(drawing, "g", { transform, ...Object.fromEntries(inherited) }).append(...part.cloneNode(true).childNodes);
      [x, bottom] = [x + size(part, "width"), Math.max(bottom, y + size(part, "height"))];
    }
  }
  for (const part of all("[hidden]", drawing)) part.remove();
  for (const element of [drawing, paper]) {
    element.setAttribute("width", width + 2 * margin);
    element.setAttribute("height", bottom + margin);
  }
  drawing.setAttribute("viewBox", `0 0 ${width + 2 * margin} ${bottom + margin}`);
  drawing.setAttribute("font-family", "Helvetica, Arial, sans-serif");
  return `<?xml version="1.0" encoding="UTF-8"?>\n${new XMLSerializer().serializeToString(drawing)}\n`;
}

// Long enough to tell figures apart by eye, and short enough for any file system.
const brief = (text) => [...text].slice(0, 24).join("");

all("button.save").forEach((button, index) => {
  button.addEventListener("click", () => {
    const figure = button.closest("figure");
    const [title, own] = ["h3 b", "h3 small"].map((part) => figure.querySelector(part).textContent);
    const drawing = combine(figure, title, [document.title, own].filter(Boolean).join(". "));
    save([brief(document.title.replace(/^.*?: /, "")), brief(title), brief(own), `figure ${index + 1}`], "svg", "image/svg+xml", drawing);
  });
});

const isNumber = (text) => /^-?[\d.]+(e-?\d+)?$/.test(text);
const oneLine = (text) => text.replace(/[\s\p{Cc}]+/gu, " ");
const LATEX = { "\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}", "<": "\\textless{}",
  ">": "\\textgreater{}", "|": "\\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}" };

// Each takes the caption's parts, of which the first names the measure, the rows with the header first, and how many columns hold labels.
const FORMATS = {
  csv([measure], [header, ...rows], labels) {
    // A spreadsheet would run text that starts like a formula.
    const inert = (text) => (/^\s*[=+\-@]/.test(text) && !isNumber(text) ? `'${text}` : text);
    const field = (text) => (/[",\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
    const apart = (row, split) => [...row.slice(0, labels), ...row.slice(labels).flatMap(split)];
    const numbers = (cell) => [cell.split(" ")[0], cell.match(/\((.*)\)/)?.[1] ?? ""];
    const names = ["measure", ...apart(header, (name) => [name, `${name} mcse`])];
    const lines = [names, ...rows.map((row) => [measure, ...apart(row, numbers)])];
    return lines.map((row) => row.map(inert).map(field).join(","));
  },
  md(caption, [header, ...rows], labels) {
    const escape = (text) => oneLine(text).replace(/[\\`*_[\]<>|~$&#!^@]/g, "\\$&");
    const line = (cells) => `| ${cells.join(" | ")} |`;
    const rule = line(header.map((_, k) => (k < labels ? ":--" : "--:")));
    return [escape(caption.join("")), "", line(header.map(escape)), rule, ...rows.map((row) => line(row.map(escape)))];
  },
  tex(caption, [header, ...rows], labels) {
    const escape = (text) => oneLine(text).replace(/[\\~^<>|[\]*&%$#_{}]/g, (own) => LATEX[own] ?? `\\${own}`);
    const cell = (text, k) => (k < labels ? escape(text) : text.replace(/^-/, "$$-$$"));
    const line = (cells) => `${cells.join(" & ")} \\\\`;
    return [
      "% It needs \\usepackage{booktabs,longtable}.",
      `\\begin{longtable}{${header.map((_, k) => (k < labels ? "l" : "r")).join("")}}`,
      `\\caption{${escape(caption.join(""))}} \\\\`,
      ...["\\toprule", line(header.map(escape)), "\\midrule", "\\endhead"],
      ...rows.map((row) => line(row.map(cell))),
      ...["\\bottomrule", "\\end{longtable}"],
    ];
  },
};

for (const button of all("button[data-format]")) {
  button.addEventListener("click", () => {
    const [table, format] = [document.querySelector("#numbers table"), button.dataset.format];
    const rows = all("tr", table).filter(isShown).map((row) => [...row.cells].filter(isShown).map((cell) => cell.textContent));
    const caption = all("caption > *", table).filter(isShown).map((part) => part.textContent);
    const lines = FORMATS[format](caption, rows, all("th.label", table).length);
    const measure = document.querySelector("[name=measure]").selectedOptions[0].textContent;
    save([brief(document.title), brief(measure), location.hash], format, "text/plain;charset=utf-8", `${lines.join("\n")}\n`);
  });
}
