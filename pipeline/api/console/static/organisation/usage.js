// Messages and data points by UTC day.

import { keepFresh } from "../connection.js";
import { button, figure, h, panel, problemLine, refill, table, write } from "../dom.js";
import { compact, count, DAY, SECOND, utcDay } from "../format.js";
import { colour, plot } from "../plot.js";

const DAYS = 31;
const MEASURES = { messages: "Messages", data_points: "Data points" };

const firstDay = () => (Math.floor(Date.now() / DAY) - DAYS + 1) * DAY;

export function usagePanel(api, org, leaving) {
  let [days, measure] = [[], "messages"];
  const [totals, rows, pointed, problem] = [h("dl.figures"), h("div.scrolling"), h("span.note"), problemLine()];
  const choices = Object.entries(MEASURES).map(([name, title]) => button(title, () => draw((measure = name))));

  const { element, chart, remove } = plot({
    height: 200,
    tzDate: (ts) => uPlot.tzDate(new Date(ts), "UTC"),
    scales: {
      x: { range: () => [firstDay() - DAY / 2, firstDay() + (DAYS - 0.5) * DAY] },
      y: { range: () => [0, 1.1 * Math.max(4, ...days.map((day) => day[measure]))] },
    },
    y: { values: (_, ticks) => ticks.map((tick) => (Number.isInteger(tick) ? compact(tick) : "")) },
    series: [
      {},
      { fill: colour("--series-0"), width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.7] }) },
    ],
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    hooks: {
      setCursor: [
        ({ cursor: { idx } }) =>
          write(pointed, days[idx] ? `${utcDay(days[idx].day)}: ${count(days[idx][measure])}` : ""),
      ],
    },
  });

  function draw() {
    for (const each of choices) each.ariaPressed = String(each.textContent === MEASURES[measure]);
    chart.setData([days.map(({ day }) => day), days.map((day) => day[measure])]);
    element.ariaLabel = `Chart of ${MEASURES[measure].toLowerCase()} by day`;
  }

  keepFresh(leaving, problem, async (signal) => {
    const from = firstDay();
    const [month, lately] = await Promise.all([{}, { from }].map((query) => api.call("/usage", { query, signal })));
    const quota = org.monthly_messages === null ? "" : ` of ${count(org.monthly_messages)}`;
    refill(
      totals,
      figure("Messages this month", count(month.messages) + quota),
      figure("Data points this month", count(month.data_points)),
    );
    days = Array.from({ length: DAYS }, (_, at) => from + at * DAY).map(
      (day) => lately.days.find((each) => each.day === day) ?? { day, messages: 0, data_points: 0 },
    );
    const cells = lately.days
      .toReversed()
      .map((each) => [utcDay(each.day), count(each.messages), count(each.data_points)]);
    refill(rows, table([["Day"], ["Messages", "end"], ["Data points", "end"]], cells));
    draw();
    return 10 * SECOND;
  });
  leaving.addEventListener("abort", remove);

  return panel(
    "Usage",
    h("div.segments", { role: "group", "aria-label": "Measure" }, choices),
    problem,
    h("div.tools.apart", {}, totals, pointed),
    element,
    h("details", {}, h("summary", {}, "By day of arrival, in UTC"), rows),
  );
}
