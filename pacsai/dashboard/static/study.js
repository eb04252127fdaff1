// The viewer (zoom, pan, window, overlays) and feedback without leaving the page.

const MAX_ZOOM = 12;

function startViewer(stage) {
  const layers = stage.querySelector(".layers");
  const radiograph = stage.querySelector(".radiograph");
  const [level, width] = ["level", "width"].map((id) => document.getElementById(id));
  // x and y are the point of the picture, from 0 to 1, that lies at the stage's centre.
  let view = { zoom: 1, x: 0.5, y: 0.5 };

  function size() {
    const { naturalWidth: w, naturalHeight: h } = radiograph;
    const scale = view.zoom * Math.min(stage.clientWidth / w, stage.clientHeight / h);
    return [w * scale, h * scale];
  }

  function draw() {
    if (!radiograph.naturalWidth) return;
    const [w, h] = size();
    for (const axis of ["x", "y"]) view[axis] = Math.min(1, Math.max(0, view[axis]));
    Object.assign(layers.style, {
      width: `${w}px`,
      height: `${h}px`,
      left: `${stage.clientWidth / 2 - view.x * w}px`,
      top: `${stage.clientHeight / 2 - view.y * h}px`,
    });
    for (const channel of document.querySelectorAll("#window [type=linear]")) {
      channel.setAttribute("slope", 256 / width.value);
      channel.setAttribute("intercept", 0.5 - level.value / width.value);
    }
    stage.querySelector(".right").textContent =
      `Zoom ${view.zoom.toFixed(1)}× · L ${level.value} W ${width.value}`;
  }

  // The point under (dx, dy), measured from the stage's centre, stays where it is.
  function zoom(factor, dx = 0, dy = 0) {
    const [w, h] = size();
    const next = Math.min(MAX_ZOOM, Math.max(1, view.zoom * factor));
    const shift = 1 - view.zoom / next;
    view = next === 1 ? { zoom: 1, x: 0.5, y: 0.5 } : { zoom: next, x: view.x + (dx / w) * shift, y: view.y + (dy / h) * shift };
    draw();
  }

  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    const box = stage.getBoundingClientRect();
    const [dx, dy] = [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2];
    zoom(Math.exp(-event.deltaY / 500), dx, dy);
  });
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.addEventListener("pointerdown", (event) => stage.setPointerCapture(event.pointerId));
  stage.addEventListener("pointermove", (event) => {
    if (!stage.hasPointerCapture(event.pointerId)) return;
    if (event.buttons === 2 || event.shiftKey) {
      width.valueAsNumber += event.movementX;
      level.valueAsNumber += event.movementY;
    } else {
      const [w, h] = size();
      view.x -= event.movementX / w;
      view.y -= event.movementY / h;
    }
    draw();
  });
  document.getElementById("zoom-in").addEventListener("click", () => zoom(1.4));
  document.getElementById("zoom-out").addEventListener("click", () => zoom(1 / 1.4));
  document.getElementById("reset").addEventListener("click", () => {
    for (const slider of [level, width]) slider.value = slider.defaultValue;
    zoom(0);
  });
  for (const slider of [level, width]) slider.addEventListener("input", draw);
  radiograph.addEventListener("load", draw);
  new ResizeObserver(draw).observe(stage);
}

// The choice is kept from one image to the next, so a reader can look before the model speaks.
function startOverlay(controls) {
  const name = controls.dataset.overlay;
  const layer = document.getElementById(name);
  const [shown, fade] = controls.querySelectorAll("input");
  const kept = JSON.parse(localStorage.getItem(name));
  if (kept) [shown.checked, fade.value] = kept;
  const apply = () => {
    layer.hidden = !shown.checked;
    layer.style.opacity = fade.value / 100;
    localStorage.setItem(name, JSON.stringify([shown.checked, fade.value]));
  };
  controls.addEventListener("input", apply);
  apply();
}

// Answers go out one after another, so that the last key pressed is the one that is kept.
let sending = Promise.resolve();

function sendFeedback(event) {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  const body = new FormData(form, button);
  sending = sending.then(async () => {
    if (button.ariaPressed === "true") body.set("answer", "withdrawn");
    const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
    const saved = response?.status === 204;
    form.querySelector("[role=alert]").hidden = saved;
    if (!saved) return;
    for (const each of form.querySelectorAll("button")) each.ariaPressed = each.value === body.get("answer");
  });
}

document.querySelectorAll(".stage").forEach(startViewer);
document.querySelectorAll("[data-overlay]").forEach(startOverlay);
for (const form of document.querySelectorAll(".finding form")) form.addEventListener("submit", sendFeedback);
