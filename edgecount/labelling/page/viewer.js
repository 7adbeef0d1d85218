// A picture with points that can be zoomed and moved. Places are in the picture's pixels.
const POINT_PX = 5;
const REACH_PX = 8;
const DRAG_PX = 5;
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

  // onClick takes a place, the reach of a click there, and whether Shift was held; onBox two corners.
  constructor(canvas, onClick, onBox) {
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
      this.#press = { start, isDrag: !isAlone || event.button !== 0, shift: isAlone && event.shiftKey };
    };
    canvas.onpointermove = (event) => this.#move(event.pointerId, [event.offsetX, event.offsetY]);
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (!this.#pointers.delete(event.pointerId)) return;
      const [box, { start, isDrag, shift }] = [this.#box, this.#press];
      this.#box = null;
      if (event.type === "pointerup" && box) onBox(...box.map((corner) => this.#place(corner)));
      if (event.type === "pointerup" && !isDrag) onClick(this.#place(start), REACH_PX / this.#zoom, shift);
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

  // Each has x, y and colour.
  showPoints(points) {
    this.#points = points;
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
    press.isDrag ||= apart(now, press.start) > DRAG_PX;
    if (!press.isDrag) return;
    this.#pointers.set(id, now);
    const other = [...this.#pointers].find(([key]) => key !== id)?.[1];
    if (other) return this.zoomBy(apart(now, other) / (apart(before, other) || 1), other);
    if (press.shift) this.#box = [press.start, now];
    else this.#origin = this.#origin.map((value, axis) => value + now[axis] - before[axis]);
    this.#draw();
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
    for (const { x, y, colour } of this.#points) {
      pen.beginPath();
      pen.arc(left + x * zoom, top + y * zoom, POINT_PX, 0, 2 * Math.PI);
      pen.fillStyle = colour;
      pen.fill();
      pen.stroke();
    }
    if (this.#box) {
      const [[x, y], [right, bottom]] = this.#box;
      pen.strokeRect(x, y, right - x, bottom - y);
    }
  }
}
