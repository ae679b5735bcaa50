"use strict";
const map = document.getElementById("map");
const find = document.getElementById("find");
const line = document.getElementById("status");
const cells = [...map.querySelectorAll("a")];

const describe = (cell) => `${cell.title}: ${cell.hash === "#failed" ? "failed" : "group " + cell.hash.slice(2)}`;

function search() {
  const wanted = find.value.trim().toLowerCase();
  const hits = cells.filter((cell) => cell.classList.toggle("hit", !!wanted && cell.title.toLowerCase().includes(wanted)));
  map.classList.toggle("searching", !!wanted);
  line.textContent = !wanted ? "" : hits.length === 1 ? describe(hits[0]) : `${hits.length} nodes match`;
}

find.hidden = false;
find.addEventListener("input", search);
for (const event of ["mouseover", "focusin"]) {
  map.addEventListener(event, ({ target }) => {
    if (target.matches("a")) line.textContent = describe(target);
  });
}
