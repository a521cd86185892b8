"use strict";
const menus = [...document.querySelectorAll("select")];

function showChosen() {
  for (const view of document.querySelectorAll(".view")) {
    view.hidden = menus.some((menu) => (view.dataset[menu.dataset.key] ?? menu.value) !== menu.value);
  }
}

// The legend and the panels as one drawing, three panels to a row.
function combine(figure) {
  const drawing = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const size = (part, side) => Number(part.getAttribute(side));
  const panels = figure.querySelectorAll(".panels > svg");
  const width = Math.min(3, panels.length) * size(panels[0], "width");
  let [y, bottom] = [0, 0];
  for (const parts of [figure.querySelectorAll(".legend > svg"), panels]) {
    let x = width;
    for (const part of parts) {
      if (x + size(part, "width") > width) [x, y] = [0, bottom];
      const copy = drawing.appendChild(part.cloneNode(true));
      copy.setAttribute("x", x);
      copy.setAttribute("y", y);
      [x, bottom] = [x + size(part, "width"), y + size(part, "height")];
    }
  }
  drawing.setAttribute("width", width);
  drawing.setAttribute("height", bottom);
  drawing.setAttribute("viewBox", `0 0 ${width} ${bottom}`);
  drawing.style.background = "white";
  return new XMLSerializer().serializeToString(drawing);
}

for (const menu of menus) menu.addEventListener("change", showChosen);
// On the way back to a page, a browser restores its menus after this script has run, and fires no `change`.
window.addEventListener("pageshow", showChosen);
showChosen();
for (const button of document.querySelectorAll("button.save")) {
  button.addEventListener("click", () => {
    const figure = button.closest("figure");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([combine(figure)], { type: "image/svg+xml" }));
    link.download = `${figure.dataset.name.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.svg`;
    link.click();
  });
}
