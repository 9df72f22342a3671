import { html, svg } from "./dom.js";

const SPAN_SECONDS_MIN = 10;
const SPAN_SECONDS_MAX = 60;
const MARGIN = { left: 52, bottom: 18 };
const COLOUR_COUNT = 6;

/** The next number above `value` whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

/** A plot of the last minute, or of as much of it as the page has seen. */
export class Chart {
  #samples = [];
  #legend = html("div", { class: "legend" });
  #plot;
  #format;
  #topMin;

  constructor(title, format, topMin) {
    this.#format = format;
    this.#topMin = topMin;
    this.#plot = svg("svg", { role: "img", "aria-label": title });
    this.element = html("div", { class: "card chart" }, html("h2", {}, title), this.#legend, this.#plot);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** `values` holds a number, or null for a gap, under the name of each series. */
  add(seconds, values) {
    this.#samples = this.#samples.filter(({ at }) => at < seconds && at >= seconds - SPAN_SECONDS_MAX);
    this.#samples.push({ at: seconds, values });
    this.#draw();
  }

  #draw() {
    const latest = this.#samples.at(-1);
    const { width, height } = this.#plot.getBoundingClientRect();
    if (!latest || !width) return;
    const top = ceiling(Math.max(this.#topMin, ...this.#samples.flatMap(({ values }) => Object.values(values))));
    const span = Math.max(SPAN_SECONDS_MIN, latest.at - this.#samples[0].at);
    const x = (age) => width - (age / span) * (width - MARGIN.left);
    const y = (value) => (1 - value / top) * (height - MARGIN.bottom);
    const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
    const series = Object.keys(latest.values).map((name, index) => ({ name, colour: `series-${index % COLOUR_COUNT}` }));

    const trace = (name) => this.#samples.map(({ at, values }, index) => {
      if (values[name] == null) return "";
      const point = `${x(latest.at - at).toFixed(1)} ${y(values[name]).toFixed(1)}`;
      return this.#samples[index - 1]?.values[name] == null ? `M${point}h0` : `L${point}`;
    });
    this.#plot.replaceChildren(
      ...[0, top / 2, top].flatMap((value) => [
        svg("line", { x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
        label(MARGIN.left - 8, y(value) + 4, "end", this.#format(value)),
      ]),
      label(x(span), height, "start", `${Math.round(span)} s ago`),
      label(width, height, "end", "now"),
      ...series.toReversed().map(({ name, colour }) => svg("path", { class: colour, d: trace(name).join("") })),
    );
    this.#legend.replaceChildren(...series.map(({ name, colour }) => {
      const value = latest.values[name] == null ? "–" : this.#format(latest.values[name]);
      return html("span", {}, html("i", { class: colour }), `${name} `, html("b", {}, value));
    }));
  }
}
