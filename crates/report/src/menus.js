"use strict";
// The address holds the reader's choices, so that Back, a reload and a copied link all show the same.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const menus = all("select");
const boxes = all("input[type=checkbox]");
const isShown = (element) => !element.closest("[hidden]");

function showChosen() {
  const chosen = Object.fromEntries(menus.map((menu) => [menu.name, menu.value]));
  const isLeftOut = (element) =>
    Object.entries(element.dataset).some(([key, places]) => key in chosen && !places.split(" ").includes(chosen[key]));
  for (const view of all(".view")) view.hidden = isLeftOut(view);
  // A row has a place in the views of each axis, and only that of the chosen axis counts.
  const [axis, isWhole] = [chosen.axis, document.querySelector("[name=whole]")?.checked];
  for (const row of all("tr[data-views]")) {
    row.hidden = !isWhole && row.dataset.views.split(" ")[axis] !== chosen[`view${axis}`];
  }
  for (const box of all(".methods input")) {
    for (const part of all(`.by-method [data-series="${box.value}"]`)) part.toggleAttribute("hidden", !box.checked);
  }
  for (const table of all("#numbers table")) {
    const isEmpty = !all("tbody tr", table).some(isShown);
    table.closest("section").classList.toggle("empty", isEmpty);
  }
}

function remember() {
  const changed = [
    ...menus.filter((menu) => !menu.selectedOptions[0]?.defaultSelected).map((menu) => [menu.name, menu.value]),
    ...boxes.filter((box) => box.checked !== box.defaultChecked).map((box) => [box.name, Number(box.checked)]),
  ];
  history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
  showChosen();
}

function recall() {
  const stored = new URLSearchParams(location.hash.slice(1));
  for (const menu of menus) {
    const options = [...menu.options];
    const option = options.find((own) => own.value === stored.get(menu.name)) ?? options.find((own) => own.defaultSelected);
    if (option) option.selected = true;
  }
  for (const box of boxes) box.checked = stored.has(box.name) ? stored.get(box.name) === "1" : box.defaultChecked;
  showChosen();
}

// A browser's own tooltip comes late, and never under a finger.
function readOut(event) {
  const [output, title] = [document.querySelector("output"), event.target.querySelector(":scope > title")];
  output.hidden = !(event.target instanceof SVGPathElement && title);
  if (!output.hidden) output.textContent = title.textContent;
}

// Following the link would put its target in the address, in place of the choices.
document.querySelector("a[href='#design']")?.addEventListener("click", (event) => {
  event.preventDefault();
  document.getElementById("design").scrollIntoView();
});
document.addEventListener("change", remember);
document.addEventListener("pointerover", readOut);
for (const type of ["pageshow", "hashchange"]) window.addEventListener(type, recall);
recall();
