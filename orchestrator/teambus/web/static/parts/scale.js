// A timeline's scale. Time runs evenly, with two exceptions, and the axis shows the true times.
//
// A stretch with no turn open is cut short, so that an approval that took a day does not flatten the rest. A step that
// is too brief to see is widened, so that it hides no other.

const IDLE_SHARE = 0.3;
const LEAST_SHARE = 0.012;
const LEAST_SHARE_ON_A_PHONE = 0.08;

/** `turns` and `bars` each have `from` and `to`. */
export function scaleOf(turns, bars, end) {
  const times = [...new Set([end, ...[...turns, ...bars].flatMap(({ from, to }) => [from, to])])].sort((a, b) => a - b);
  const stretches = times.slice(1).map((to, index) => {
    const from = times[index];
    return { from, to, width: to - from, idle: !turns.some((turn) => turn.from < to && turn.to > from) };
  });
  const busy = Math.max(widthOf(stretches.filter(({ idle }) => !idle)), 0.001);
  const squeezed = stretches.filter(({ idle, width }) => idle && width > busy * IDLE_SHARE);
  for (const stretch of squeezed) stretch.width = busy * IDLE_SHARE;

  const least = widthOf(stretches) * (innerWidth < 600 ? LEAST_SHARE_ON_A_PHONE : LEAST_SHARE);
  for (const bar of bars) {
    const under = stretches.filter(({ from, to }) => from >= bar.from && to <= bar.to);
    if (under.length) under[0].width += Math.max(least - widthOf(under), 0);
  }

  const points = [[times[0], 0]];
  for (const { to, width } of stretches) points.push([to, points.at(-1)[1] + width]);
  const whole = points.at(-1)[1] || 1;
  return {
    share: (at) => (between(points, at, 0, 1) / whole).toFixed(4),
    elapsed: (share) => between(points, share * whole, 1, 0) - times[0],
    squeezed: squeezed.length > 0,
  };
}

const widthOf = (stretches) => stretches.reduce((sum, { width }) => sum + width, 0);

/** Reads a piecewise straight line at `value` of one coordinate, and gives the other. */
function between(points, value, given, wanted) {
  const index = points.findIndex((point) => point[given] >= value);
  if (index <= 0) return points.at(index)[wanted];
  const [low, high] = [points[index - 1], points[index]];
  return low[wanted] + ((value - low[given]) / (high[given] - low[given])) * (high[wanted] - low[wanted]);
}
