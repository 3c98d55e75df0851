// Names come from users' files, so they reach the page only through textContent.
const $ = (id) => document.getElementById(id);
let file = null;
let answer = null;

async function call(path, options = {}) {
  const token = $("token").value.trim();
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) {
    $("token-field").hidden = false;
    throw new Error("Enter this server's API token.");
  }
  const body = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(body.detail);
  return body;
}

function say(text, alarm = false) {
  $("status").textContent = text;
  $("status").classList.toggle("alarm", alarm);
}

async function describeModel() {
  try {
    const model = await call("v1/model");
    $("model").textContent = `${model.classes.join(", ")} · bundle ${model.bundle.slice(0, 8)}`;
    if (!file) say("");
  } catch (error) {
    say(error.message, true);
  }
}

async function detect(chosen) {
  if (!chosen) return;
  [file, answer] = [chosen, null];
  render();
  say(`Looking at ${chosen.name}…`);
  const body = new FormData();
  body.append("image", chosen);
  try {
    const result = await call("v1/detect?min_score=0.001&members=true&preview=true", { method: "POST", body });
    if (file !== chosen) return; // another image was dropped meanwhile
    answer = result;
    const [source, names] = [$("source").value, Object.keys(answer.members)];
    $("source").replaceChildren(new Option("the ensemble", ""), ...names.map((name) => new Option(name, name)));
    $("source").value = names.includes(source) ? source : "";
    render();
  } catch (error) {
    if (file === chosen) say(`No answer. ${error.message}`, true);
  }
}

// The stored thresholds are for fused scores; a member's raw scores take the slider's.
const operating = () => $("operating").checked && !$("source").value;

function shown() {
  const boxes = $("source").value ? answer.members[$("source").value] : answer.detections;
  return boxes.filter((box) => box.score >= (operating() ? answer.thresholds[box.class] : $("threshold").valueAsNumber));
}

function shape(tag, attributes, text = "") {
  const element = document.createElementNS($("picture").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function render() {
  $("operating").disabled = Boolean($("source").value);
  $("shown-threshold").textContent = operating() ? "per class" : $("threshold").valueAsNumber.toFixed(2);
  $("download").disabled = !answer;
  $("invitation").hidden = Boolean(answer);
  $("picture").replaceChildren();
  $("counts").replaceChildren();
  if (!answer) return;

  const { width, height } = answer;
  const [boxes, classes] = [shown(), Object.keys(answer.thresholds)];
  const colour = (name) => `hsl(${119 + 222.5 * classes.indexOf(name)} 100% 65%)`;
  const size = Math.max(width, height) / 70;
  $("picture").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("picture").append(shape("image", { href: answer.preview, width, height, preserveAspectRatio: "none" }));
  for (const box of boxes.toReversed()) {
    const [x, y] = [0, 1].map((axis) => Math.min(...box.corners.map((corner) => corner[axis])));
    const caption = { x: Math.max(x, 0), y: Math.max(y - size / 3, size), fill: colour(box.class), "font-size": size };
    $("picture").append(
      shape("polygon", { points: box.corners.join(" "), stroke: colour(box.class) }),
      shape("text", caption, `${box.class} ${box.score.toFixed(2)}`),
    );
  }
  for (const name of classes) {
    const item = document.createElement("li");
    item.textContent = `${name}: ${boxes.filter((box) => box.class === name).length}`;
    item.style.setProperty("--colour", colour(name));
    $("counts").append(item);
  }
  const warning = answer.partial ? ` Partial answer: nothing from ${answer.missing.join(", ")}.` : "";
  say(`${boxes.length} found in ${file.name}.${warning}`, answer.partial);
}

function download() {
  const { preview, members, ...rest } = answer;
  const view = { ...rest, source: $("source").value || "ensemble", detections: shown() };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(view, null, 1)], { type: "application/json" }));
  link.download = `${file.name}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  detect(event.dataTransfer.files[0]);
});
$("file").onchange = () => detect($("file").files[0]);
$("token").onchange = () => describeModel().then(() => detect(file));
$("threshold").oninput = () => {
  $("operating").checked = false;
  render();
};
$("source").onchange = $("operating").onchange = render;
$("download").onclick = download;
render();
describeModel();
