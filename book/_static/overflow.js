// A phone shows no scroll bar, so mark each box that "scrolls", and has "more" to its right or "below".
"use strict";
document.addEventListener("DOMContentLoaded", () => {
  const mark = ({target}) => {
    const hidden = target.scrollWidth - target.clientWidth;
    target.classList.toggle("scrolls", hidden > 1);
    target.classList.toggle("more", hidden - target.scrollLeft > 1);
    target.classList.toggle("below", target.scrollHeight - target.clientHeight - target.scrollTop > 40);
  };
  const watcher = new ResizeObserver(changes => changes.forEach(mark));
  for (const box of document.querySelectorAll("article :is(div.math, .pst-scrollable-table-container, pre)")) {
    watcher.observe(box);
    box.addEventListener("scroll", mark);
  }
});
