// Names come from users' files, so they reach the page only through textContent.
import { freePlace, hull } from "./captions.js";

const CAPTION = 14; // pixels on the screen, whatever the image's size
const MOST_CAPTIONS = 100;
const $ = (id) => document.getElementById(id);
let photos = []; // the last ones chosen: each a file, and then its answer or its error
let notice = ""; // why the server could not be described
let ownThresholds = true;

const current = () => photos[$("photos").selectedIndex];

async function call(path, options = {}) {
  const token = $("token").value.trim();
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) {
    $("token-field").hidden = false;
    throw new Error(token ? "That is not this server's API token." : "Enter this server's API token.");
  }
  const body = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(body.detail);
  return body;
}

async function describeModel() {
  try {
    const model = await call("v1/model");
    $("model").textContent = `${model.classes.join(", ")} · bundle ${model.bundle.slice(0, 8)}`;
    notice = "";
  } catch (error) {
    notice = error.message;
  }
  render();
}

function choose(files) {
  if (!files.length) return;
  photos = Array.from(files, (file) => ({ file }));
  $("file").value = ""; // or choosing the same file again would be no change
  $("photos").replaceChildren(...photos.map(() => new Option()));
  detect(photos);
}

// One at a time, so that many images cannot fill the server's queue.
async function detect(some) {
  for (const photo of some) photo.answer = photo.error = undefined;
  render();
  for (const photo of some) {
    if (!photos.includes(photo)) return; // others were chosen meanwhile
    const body = new FormData();
    body.append("image", photo.file);
    try {
      photo.answer = await call("v1/detect?min_score=0.001&members=true&preview=true", { method: "POST", body });
    } catch (error) {
      photo.error = error.message;
    }
    render();
  }
}

const failed = () => photos.filter((photo) => photo.error || photo.answer?.partial);

// The stored thresholds are for fused scores; a member's raw scores take the slider's.
const operating = () => ownThresholds && !$("source").value;

function thresholds(answer) {
  const applied = ([name, own]) => [name, operating() ? own : $("threshold").valueAsNumber];
  return Object.fromEntries(Object.entries(answer.thresholds).map(applied));
}

function shown(answer) {
  const boxes = $("source").value ? (answer.members[$("source").value] ?? []) : answer.detections;
  const least = thresholds(answer);
  return boxes.filter((box) => box.score >= least[box.class]);
}

function shape(tag, attributes, text = "") {
  const element = document.createElementNS($("picture").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

const colour = (answer, name) => `hsl(${119 + 222.5 * Object.keys(answer.thresholds).indexOf(name)} 100% 65%)`;

function draw(answer) {
  const { width, height } = answer;
  const boxes = shown(answer);
  $("picture").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("picture").append(shape("image", { href: answer.preview, width, height, preserveAspectRatio: "none" }));
  for (const box of boxes.toReversed()) {
    $("picture").append(shape("polygon", { points: box.corners.join(" "), stroke: colour(answer, box.class) }));
  }
  const size = CAPTION / $("picture").getScreenCTM().a;
  const taken = boxes.map((box) => hull(box.corners));
  for (const [index, box] of boxes.slice(0, MOST_CAPTIONS).entries()) {
    const score = box.score.toFixed(2);
    for (const words of [`${box.class} ${score}`, score]) {
      const text = $("picture").appendChild(shape("text", { fill: colour(answer, box.class), "font-size": size }, words));
      const extent = text.getBBox();
      const place = freePlace(taken[index], extent.width, extent.height, taken, [width, height]);
      if (place) {
        text.setAttribute("x", place[0]);
        text.setAttribute("y", place[1]);
        taken.push(place);
        break;
      }
      text.remove();
    }
  }
}

function count(answer) {
  for (const name of Object.keys(answer.thresholds)) {
    const item = document.createElement("li");
    item.textContent = `${name}: ${shown(answer).filter((box) => box.class === name).length}`;
    item.style.setProperty("--colour", colour(answer, name));
    $("counts").append(item);
  }
}

function outcome({ file, answer, error }) {
  if (!answer) return error ? `No answer for ${file.name}. ${error}` : `Looking at ${file.name}…`;
  const warning = answer.partial ? ` Partial answer: nothing from ${answer.missing.join(", ")}.` : "";
  return `${shown(answer).length} found in ${file.name}.${warning}`;
}

function offerSources(answer) {
  const [source, names] = [$("source").value, Object.keys(answer.members)];
  if (names.join() === Array.from($("source").options, (option) => option.value).slice(1).join()) return;
  $("source").replaceChildren(new Option("the ensemble", ""), ...names.map((name) => new Option(name, name)));
  $("source").value = names.includes(source) ? source : "";
}

function render() {
  const [photo, faults] = [current(), failed()];
  const answer = photo?.answer;
  if (answer) offerSources(answer);
  photos.forEach((one, index) => ($("photos").options[index].text = outcome(one)));
  $("photos-field").hidden = photos.length < 2;
  $("operating").disabled = Boolean($("source").value);
  $("operating").checked = operating();
  $("shown-threshold").textContent = operating() ? "per class" : $("threshold").valueAsNumber.toFixed(2);
  $("download").disabled = !answer;
  $("invitation").hidden = Boolean(answer);
  $("again").hidden = !faults.length;
  const others = faults.filter((one) => one !== photo).length;
  const more = others ? ` No whole answer for ${others} of the other images.` : "";
  $("status").textContent = photo ? outcome(photo) + more : notice;
  $("status").classList.toggle("alarm", photo ? faults.length > 0 : Boolean(notice));
  $("picture").replaceChildren();
  $("counts").replaceChildren();
  if (answer) {
    count(answer);
    draw(answer);
  }
}

function download() {
  const { file, answer } = current();
  const { preview, members, ...rest } = answer;
  const source = $("source").value || "ensemble";
  const view = { ...rest, source, thresholds: thresholds(answer), detections: shown(answer) };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(view, null, 1)], { type: "application/json" }));
  link.download = `${file.name}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  choose(event.dataTransfer.files);
});
addEventListener("resize", render);
$("file").onchange = () => choose($("file").files);
$("token").onchange = () => describeModel().then(() => detect(failed()));
$("again").onclick = () => detect(failed());
$("threshold").oninput = () => {
  ownThresholds = false;
  render();
};
$("operating").onchange = () => {
  ownThresholds = $("operating").checked;
  render();
};
$("source").onchange = $("photos").onchange = render;
$("download").onclick = download;
render();
describeModel();
