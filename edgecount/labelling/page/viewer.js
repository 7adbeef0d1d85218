// A picture with points that can be zoomed and moved. Places are in the picture's pixels.
const POINT_PX = 5;
// How far from a point a press still means it, and how far a press may slide and stay a click.
const MOUSE = { reachPx: 8, slidePx: 5 };
const FINGER = { reachPx: 16, slidePx: 12 };
const MOST_ZOOM = 24;

export class Viewer {
  #canvas;
  #image = null;
  #size = [1, 1];
  #zoom = 1;
  #origin = [0, 0];
  #isFitted = true;
  #pointers = new Map();
  #press = null;
  #box = null;
  #points = [];
  #colourOf = null;
  #moving = null;

  // onClick takes a place, the reach of a click there, and whether Shift was held; onBox two corners.
  // pointAt gives the point that a drag from a place would move, if any; onMove takes it and its new place.
  constructor(canvas, { onClick, onBox, pointAt, onMove }) {
    this.#canvas = canvas;
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.#draw())).observe(canvas);
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, [event.offsetX, event.offsetY]);
    };
    canvas.onpointerdown = (event) => {
      if (event.button === 2) return;
      canvas.setPointerCapture(event.pointerId);
      const start = [event.offsetX, event.offsetY];
      this.#pointers.set(event.pointerId, start);
      const isAlone = this.#pointers.size === 1;
      const { reachPx, slidePx } = event.pointerType === "mouse" ? MOUSE : FINGER;
      const reach = reachPx / this.#zoom;
      const isDrag = !isAlone || event.button !== 0;
      const shift = isAlone && event.shiftKey;
      const point = isDrag || shift ? undefined : pointAt(this.#place(start), reach);
      this.#press = { start, isDrag, shift, reach, slidePx, point };
      this.#box = this.#moving = null;
    };
    canvas.onpointermove = (event) => this.#move(event.pointerId, [event.offsetX, event.offsetY]);
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (!this.#pointers.delete(event.pointerId)) return;
      const { start, isDrag, shift, reach, point } = this.#press;
      if (event.type === "pointerup") {
        if (this.#box) onBox(...this.#box.map((corner) => this.#place(corner)));
        else if (this.#moving) onMove(point, this.#moving);
        else if (!isDrag) onClick(this.#place(start), reach, shift);
      }
      this.#box = this.#moving = null;
      this.#draw();
    };
  }

  // Frames of one camera keep the zoom. While there is no image, the view is black.
  showPicture(image, size = this.#size) {
    const isAlike = String(size) === String(this.#size);
    [this.#image, this.#size] = [image, size];
    if (isAlike) this.#draw();
    else this.fit();
  }

  // Each has x and y.
  showPoints(points, colourOf) {
    this.#points = points;
    this.#colourOf = colourOf;
    this.#draw();
  }

  fit() {
    this.#zoom = this.#leastZoom();
    this.#isFitted = true;
    this.#draw();
  }

  zoomBy(factor, about = this.#view().map((side) => side / 2)) {
    const [place, least] = [this.#place(about), this.#leastZoom()];
    this.#zoom = Math.max(Math.min(this.#zoom * factor, MOST_ZOOM), least);
    this.#isFitted = this.#zoom === least;
    this.#origin = about.map((value, axis) => value - place[axis] * this.#zoom);
    this.#draw();
  }

  #view() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  #leastZoom() {
    return Math.min(...this.#view().map((side, axis) => side / this.#size[axis]));
  }

  #place(onScreen) {
    return onScreen.map((value, axis) => (value - this.#origin[axis]) / this.#zoom);
  }

  #move(id, now) {
    const before = this.#pointers.get(id);
    if (!before) return;
    const press = this.#press;
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    press.isDrag ||= apart(now, press.start) > press.slidePx;
    if (!press.isDrag) return;
    this.#pointers.set(id, now);
    const other = [...this.#pointers].find(([key]) => key !== id)?.[1];
    if (other) return this.zoomBy(apart(now, other) / (apart(before, other) || 1), other);
    if (press.shift) this.#box = [press.start, now];
    else if (press.point) this.#moving = this.#dragged(press, now);
    else this.#origin = this.#origin.map((value, axis) => value + now[axis] - before[axis]);
    this.#draw();
  }

  #dragged({ point, start }, now) {
    const place = [point.x, point.y].map((value, axis) => value + (now[axis] - start[axis]) / this.#zoom);
    return place.map((value, axis) => Math.min(Math.max(value, 0), this.#size[axis]));
  }

  #draw() {
    const [canvas, view, zoom] = [this.#canvas, this.#view(), this.#zoom];
    const [left, top] = (this.#origin = this.#origin.map((value, axis) => {
      const room = view[axis] - this.#size[axis] * zoom;
      return room >= 0 ? room / 2 : Math.min(Math.max(value, room), 0);
    }));
    [canvas.width, canvas.height] = view.map((side) => Math.round(side * devicePixelRatio));
    if (!this.#image) return;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.drawImage(this.#image, left, top, this.#size[0] * zoom, this.#size[1] * zoom);
    pen.lineWidth = 1.5;
    pen.strokeStyle = "white";
    for (const point of this.#points) {
      const [x, y] = this.#moving && point === this.#press.point ? this.#moving : [point.x, point.y];
      pen.beginPath();
      pen.arc(left + x * zoom, top + y * zoom, POINT_PX, 0, 2 * Math.PI);
      pen.fillStyle = this.#colourOf(point);
      pen.fill();
      pen.stroke();
    }
    if (this.#box) {
      const [[x, y], [right, bottom]] = this.#box;
      pen.strokeRect(x, y, right - x, bottom - y);
    }
  }
}
