// The paper's figure 1 with sliders. The formulas are those of mia.theory.
"use strict";
(() => {
  function normalCdf(z) {
    const x = Math.abs(z), density = Math.exp(-z * z / 2) / Math.sqrt(2 * Math.PI);
    if (x < 2.5) {
      let term = z, sum = z;
      for (let i = 3; Math.abs(term) > 1e-17; i += 2) sum += term *= z * z / i;
      return 0.5 + density * sum;
    }
    let fraction = x; // the continued fraction of Mills's ratio
    for (let i = 60; i > 0; i--) fraction = x + i / fraction;
    return z < 0 ? density / fraction : 1 - density / fraction;
  }

  function bisect(tooHigh, low, high) {
    for (let i = 0; i < 44; i++) {
      const middle = (low + high) / 2;
      if (tooHigh(middle)) high = middle; else low = middle;
    }
    return (low + high) / 2;
  }

  function powers(fpr, {leverage, error, dof}) {
    const delta = leverage / dof, mu = error / Math.sqrt(delta);
    const below = t => normalCdf(t - mu) - normalCdf(-t - mu);
    const upper = from => {
      const share = fpr + below(from);
      return bisect(t => below(t) > share, Math.max(0, mu - 9), mu + 9);
    };
    const fold = t => Math.log1p(Math.exp(-2 * mu * t));
    const logRatio = t => delta * t * (mu - t * (1 + delta / 2)) + fold(t * (1 + delta)) - fold(t);
    const tooHigh = from => logRatio(from) >= logRatio(upper(from));
    const caught = from => below(upper(from) * (1 + delta)) - below(from * (1 + delta));
    return {threshold: caught(0), optimal: caught(tooHigh(0) ? 0 : bisect(tooHigh, 0, mu))};
  }

  function expectedGap({leverage, error, dof}) {
    const reach = 140 / dof + 12 * Math.sqrt(2 / dof);
    let sum = 0, mass = 0;
    for (let i = 0; i <= 400; i++) {
      const t = -reach + (reach + Math.log1p(reach)) * i / 400, v = dof * Math.exp(t);
      const weight = Math.exp(dof / 2 * (t - Math.expm1(t)));
      sum += weight * (error ** 2 + leverage / v) * (1 - (v / (v + leverage)) ** 2);
      mass += weight;
    }
    return sum / mass;
  }

  const SLIDERS = [
    ["leverage", "Population leverage h̄", 1, 400, 1, 100],
    ["error", "Error ε, in units of σ", 0, 8, 0.1, 3],
    ["dof", "Records minus features, k", 10, 2000, 10, 100],
  ];
  const x = rate => 340 + 72 * Math.log10(rate);
  const y = rate => 12 - 52 * Math.log10(Math.max(rate, 1e-4));

  function build(host) {
    const ticks = [1e-4, 1e-3, 0.01, 0.1, 1].map(rate => `
      <path class="grid" d="M${x(rate)} 12V220M52 ${y(rate)}H340"/>
      <text x="${x(rate)}" y="234" text-anchor="middle">${rate}</text>
      <text x="48" y="${y(rate) + 3}" text-anchor="end">${rate}</text>`);
    host.innerHTML = `
      <p><strong>Try other records.</strong> The sliders set the record and the size of the training set.
      The further a curve lies above the dashed line of a blind guess, the better the attack. The thin
      curve is the threshold test. The wide curve is the optimal test, which the next section explains.</p>
      ${SLIDERS.map(([name, label, min, max, step, value]) => `
        <label><span>${label}</span>
        <input type="range" autocomplete="off" name="${name}" min="${min}" max="${max}" step="${step}" value="${value}">
        <output name="${name}-value"></output></label>`).join("")}
      <svg viewBox="0 0 355 255" role="img" aria-label="Trade-off curves of the two tests">
        ${ticks.join("")}<path class="chance" d="M52 220L340 12"/>
        <text x="196" y="250" text-anchor="middle">False-positive rate</text>
        <text transform="translate(9 116) rotate(-90)" text-anchor="middle">True-positive rate</text>
        <polyline class="optimal" style="stroke-width: 8; stroke-opacity: 0.55"/>
        <polyline class="threshold"/></svg>
      <p>The expected gap in loss is <output name="gap"></output>. At a false-positive rate of 0.01, the
      true-positive rate is <output name="threshold"></output> for the
      <span class="threshold">threshold test</span> and <output name="optimal"></output> for the
      <span class="optimal">optimal test</span>.</p>`;
    const show = (name, value) => {
      host.querySelector(`output[name="${name}"]`).value = Number(value.toPrecision(4));
    };
    const draw = () => {
      const record = {};
      for (const input of host.querySelectorAll("input")) {
        show(`${input.name}-value`, record[input.name] = input.valueAsNumber);
      }
      const rates = Array.from({length: 41}, (_, i) => 0.999 * 10 ** (i / 10 - 4));
      const curves = rates.map(rate => powers(rate, record)), at = powers(0.01, record);
      for (const test of ["threshold", "optimal"]) {
        const points = rates.map((rate, i) => `${x(rate)},${y(curves[i][test])}`);
        host.querySelector(`polyline.${test}`).setAttribute("points", points.join(" "));
        show(test, at[test]);
      }
      show("gap", expectedGap(record));
    };
    host.addEventListener("input", draw);
    window.addEventListener("pageshow", draw); // after Back, a browser may restore the sliders
    draw();
  }

  document.addEventListener("DOMContentLoaded", () => {
    const host = document.getElementById("tradeoff-explorer");
    if (host) build(host);
  });
})();
