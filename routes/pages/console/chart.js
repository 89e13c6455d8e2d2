// A bar chart over time. The pointer or the arrow keys read out one step.

import { h, put, svg } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 100;

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 4, 6].find((factor) => factor * unit >= value) ?? 10) * unit;
}

/** `series` are `{name, tone, of(step)}`, drawn from the back to the front. */
export function chart({ title, series, format, summary, least }) {
  let steps = [];
  /** @type {number | null} */
  let chosen = null;
  const [headline, scale, axis] = [h("p.headline"), h("span.scale"), h("p.axis")];
  const legend = h("p.legend", { "aria-live": "off" });
  const plot = svg("svg", { preserveAspectRatio: "none", role: "img", tabindex: 0 });

  function choose(index) {
    chosen = index === null ? null : Math.max(0, Math.min(steps.length - 1, index));
    const step = chosen === null ? null : steps[chosen];
    for (const [each, bars] of [...plot.children].entries())
      bars.classList.toggle("chosen", each === chosen);
    const entry = ({ name, tone, of }) =>
      h(`span.swatch.${tone}`, null, name, step && h("b", null, format(of(step))));
    put(legend, series.map(entry), step && h("span", null, clock(step.start)));
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * steps.length));
  });
  plot.addEventListener("keydown", ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by) choose((chosen ?? steps.length) + by);
  });
  plot.addEventListener("focus", () => (legend.ariaLive = "polite"));
  plot.addEventListener("blur", () => {
    legend.ariaLive = "off";
    choose(null);
  });
  plot.addEventListener("pointerleave", () => choose(null));

  function update(latest) {
    steps = latest;
    const top = roundUp(
      Math.max(least, ...steps.flatMap((step) => series.map(({ of }) => of(step)))),
    );
    const bar =
      (step, x) =>
      ({ tone, of }) => {
        const height = of(step) && Math.max(1.5, (of(step) / top) * HEIGHT);
        return svg("rect", { class: tone, x: x + 0.12, width: 0.76, y: HEIGHT - height, height });
      };
    const backdrop = (x) => svg("rect", { class: "backdrop", x, width: 1, height: HEIGHT });
    const [figure, caption, detail] = summary(steps);
    plot.setAttribute("viewBox", `0 0 ${steps.length} ${HEIGHT}`);
    plot.ariaLabel = `${title}: ${figure} ${caption}${detail ? ` (${detail})` : ""}. The arrow keys read each step.`;
    put(
      plot,
      steps.map((step, x) => svg("g", null, backdrop(x), series.map(bar(step, x)))),
    );
    put(headline, h("strong", null, figure), caption, h("small", null, detail));
    put(scale, format(top));
    put(
      axis,
      [clock(steps[0].start), clock(steps[steps.length >> 1].start), "now"].map((t) =>
        h("span", null, t),
      ),
    );
    choose(chosen);
  }

  return {
    update,
    element: h(
      "section.card.chart",
      null,
      h("h2", null, title),
      headline,
      scale,
      plot,
      axis,
      legend,
    ),
  };
}
