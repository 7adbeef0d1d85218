// What is drawn over a picture. Places are shares of the frame, and strokes keep their size on screen.
import { element, svgElement } from "./parts.js";

export const KINDS = ["zones", "masks", "lines"];
const ARROW = 0.06;

export const path = (steps, className) => svgElement("path", { d: steps, class: className });

export const dots = (places, className) => path(places.map((place) => `M${place}h0`).join(""), className);

// An arrow from the line's middle towards its inside. `shape` is the picture's width over its height.
function arrow({ points: [[x0, y0], [x1, y1]], inside: [x, y] }, shape) {
  const length = Math.hypot((x1 - x0) * shape, y1 - y0) / ARROW;
  const side = Math.sign((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0));
  const [along, across] = [[(x1 - x0) / length, (y1 - y0) / length], [(side * (y0 - y1)) / length / shape, (side * (x1 - x0) * shape) / length]];
  const at = (out, aside) => [(x0 + x1) / 2, (y0 + y1) / 2].map((middle, axis) => middle + out * across[axis] + aside * along[axis]);
  return `M${at(0, 0)}L${at(1, 0)}M${at(0.6, 0.3)}L${at(1, 0)}L${at(0.6, -0.3)}`;
}

// At the shape's top left corner. It grows towards the shape's middle, unless the picture ends there.
function name(text, corners, kind) {
  const [x, y] = corners.reduce((a, b) => (b[1] + b[0] / 4 < a[1] + a[0] / 4 ? b : a));
  const middle = corners.reduce((sum, corner) => sum + corner[0], 0) / corners.length;
  const [label, rightwards] = [element("span", text, kind), x < 0.2 || (x < 0.8 && x <= middle)];
  label.style[rightwards ? "left" : "right"] = `${100 * (rightwards ? x : 1 - x)}%`;
  label.style[y < 0.9 ? "top" : "bottom"] = `${100 * (y < 0.9 ? y : 1 - y)}%`;
  return label;
}

// `site` and `drawn` each have zones, masks and lines. `more` are paths to go on top.
export function showOverlay(picture, site, drawn, more) {
  const [paths, names] = [[], []];
  for (const [shapes, style] of [[site, ""], [drawn, " new"]]) {
    for (const kind of KINDS) {
      for (const each of shapes[kind]) {
        const corners = each.polygon ?? each.points;
        paths.push(path(`M${corners.join("L")}${each.polygon ? "Z" : ""}`, kind + style));
        if (each.inside) paths.push(path(arrow(each, Number(picture.style.getPropertyValue("--shape")) || 1), kind));
        if (each.name) names.push(name(each.name, corners, kind));
      }
    }
  }
  picture.querySelector(".overlay").replaceChildren(...paths, ...more);
  picture.querySelector(".names").replaceChildren(...names);
}

export function showHeat(canvas, cells) {
  canvas.hidden = !cells;
  if (!cells) return;
  const [values, pen] = [cells.flat(), canvas.getContext("2d")];
  const most = Math.max(...values) || 1;
  [canvas.width, canvas.height] = [cells[0].length, cells.length];
  values.forEach((value, index) => {
    const level = Math.sqrt(Math.max(value, 0) / most);
    pen.fillStyle = `hsl(${280 + 140 * level} 100% ${40 + 20 * level}% / ${Math.min(1.6 * level, 0.8)})`;
    pen.fillRect(index % canvas.width, Math.floor(index / canvas.width), 1, 1);
  });
}
