// Places for captions, so that none lands on a neighbouring box or on another caption.
// A rectangle is [left, top, right, bottom].

const meet = (a, b) => a[0] < b[2] && a[2] > b[0] && a[1] < b[3] && a[3] > b[1];
const holds = (a, b) => a[0] <= b[0] && a[1] <= b[1] && a[2] >= b[2] && a[3] >= b[3];

export function hull(corners) {
  const [xs, ys] = [0, 1].map((axis) => corners.map((corner) => corner[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

// A rectangle of `width` by `height` above, below, beside or inside `own`, within `frame`; or undefined.
export function freePlace(own, width, height, others, frame) {
  const [left, top, right, bottom] = own;
  const gap = height / 6;
  const starts = [top - height, bottom].flatMap((y) => [[left, y], [right - width, y]]);
  starts.push([right + gap, top], [left - width - gap, top]);
  if (right - left > width) starts.push([left, top]);
  // A box that holds this one, as an insulator holds its defect, is no neighbour.
  const neighbours = others.filter((other) => other !== own && !holds(other, own));
  return starts
    .map(([x, y]) => [Math.max(Math.min(x, frame[0] - width), 0), Math.max(Math.min(y, frame[1] - height), 0)])
    .map(([x, y]) => [x, y, x + width, y + height])
    .find((place) => !neighbours.some((other) => meet(place, other)));
}
