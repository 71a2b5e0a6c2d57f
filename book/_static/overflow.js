// Says so above anything that is wider than the screen, since a phone shows no scroll bar.
"use strict";
document.addEventListener("DOMContentLoaded", () => {
  const watcher = new ResizeObserver(changes => {
    for (const {target} of changes) {
      target.classList.toggle("scrolls", target.scrollWidth > target.clientWidth + 1);
    }
  });
  const boxes = document.querySelectorAll("article :is(div.math, .pst-scrollable-table-container, pre)");
  boxes.forEach(box => watcher.observe(box));
});
