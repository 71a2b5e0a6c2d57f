// The front page's line and its attack, as in mia_book.drawing.toy. It replaces a still figure.
"use strict";
(() => {
  const mean = values => values.reduce((a, b) => a + b) / values.length;

  function line(points) {
    const [mx, my] = [0, 1].map(axis => mean(points.map(point => point[axis])));
    const spread = mean(points.map(([x]) => (x - mx) ** 2));
    const slope = mean(points.map(([x, y]) => (x - mx) * (y - my))) / spread;
    return {at: x => my + slope * (x - mx), leverage: x => (1 + (x - mx) ** 2 / spread) / points.length};
  }

  function subsets(points, size) {
    if (!size) return [[]];
    return points.flatMap((first, i) => subsets(points.slice(i + 1), size - 1).map(rest => [first, ...rest]));
  }

  function logDensity(sample) {
    const centre = mean(sample), variance = mean(sample.map(value => (value - centre) ** 2));
    return value => -((value - centre) ** 2 / variance + Math.log(variance));
  }

  function success(halves, point) {
    const [outside, inside] = [[], [point]].map(own => halves.map(half => line([...half, ...own]).at(point[0])));
    const [ofOutside, ofInside] = [outside, inside].map(logDensity);
    const accused = sample => mean(sample.map(value => Number(ofInside(value) > ofOutside(value))));
    return (accused(inside) + 1 - accused(outside)) / 2;
  }

  const UNIT = 50, WIDTH = 10, HEIGHT = 6;
  const STEPS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1]};
  const place = ([x, y]) => `${UNIT * x} ${UNIT * (HEIGHT - y)}`;
  const across = fit => `M${place([0, fit.at(0)])}L${place([WIDTH, fit.at(WIDTH)])}`;

  function build(host) {
    const others = JSON.parse(host.dataset.others), halves = subsets(others, others.length / 2);
    const without = line(others);
    let point;
    host.innerHTML = `
      <svg viewBox="0 0 ${UNIT * WIDTH} ${UNIT * HEIGHT}">
        <path class="without" d="${across(without)}"/><path class="with"/><path class="error"/>
        ${others.map(each => `<circle r="5" transform="translate(${place(each)})"/>`).join("")}
        <g class="handle" tabindex="0" role="application" aria-label="The record. Drag it, or use the arrow keys.">
          <circle r="32"/><circle r="9"/><text y="28">Drag me</text></g></svg>
      <div class="readings" aria-live="polite">
        <span><output name="leverage"></output> Leverage</span>
        <span><output name="error"></output> Error</span>
        <span><output name="success"></output> Attack accuracy</span></div>`;
    const find = selector => host.querySelector(selector), handle = find(".handle");
    const move = (x, y) => {
      point = [[x, WIDTH], [y, HEIGHT]].map(([value, end]) => Math.min(Math.max(value, 0.2), end - 0.2));
      const fit = line([...others, point]), expected = without.at(point[0]);
      handle.setAttribute("transform", `translate(${place(point)})`);
      const inward = Math.min(Math.max(point[0], 0.8), WIDTH - 0.8) - point[0];
      find("text").setAttribute("transform", `translate(${UNIT * inward} ${point[1] < 0.8 ? -46 : 0})`);
      find(".with").setAttribute("d", across(fit));
      find(".error").setAttribute("d", `M${place(point)}L${place([point[0], expected])}`);
      find("[name=leverage]").value = fit.leverage(point[0]).toFixed(2);
      find("[name=error]").value = Math.abs(point[1] - expected).toFixed(2);
      find("[name=success]").value = `${(100 * success(halves, point)).toFixed(0)}%`;
    };
    handle.addEventListener("touchstart", event => event.preventDefault()); // or the page scrolls
    handle.addEventListener("pointerdown", event => handle.setPointerCapture(event.pointerId));
    handle.addEventListener("pointermove", event => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(find("svg").getScreenCTM().inverse());
      move(at.x / UNIT, HEIGHT - at.y / UNIT);
    });
    handle.addEventListener("keydown", event => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      move(...point.map((value, axis) => value + 0.2 * STEPS[event.key][axis]));
    });
    move(...JSON.parse(host.dataset.start));
    host.nextElementSibling.querySelector("a").replaceWith(host);
  }

  document.addEventListener("DOMContentLoaded", () => {
    const host = document.getElementById("fit-explorer");
    if (host) build(host);
  });
})();
