import { InferenceSession, Tensor } from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { describe, readMetadata } from "./model.js";

const MOST_SHOWN = 6; // classes
const $ = (id) => document.getElementById(id);
const percent = (share) => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

/** Strings become text nodes, so a class name is never read as HTML. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function load() {
  const response = await fetch(document.querySelector("meta[name=model]").content);
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${response.url}`);
  const bytes = new Uint8Array(await response.arrayBuffer());
  return { metadata: readMetadata(bytes), session: await InferenceSession.create(bytes) };
}

/** Draw the picture on white at its own size, and read it back as RGB. */
function photoTensor(picture, width, height) {
  const canvas = Object.assign($("photo"), { width, height, hidden: false });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(3 * width * height);
  for (let from = 0, to = 0; from < rgba.length; from++) if (from % 4 !== 3) rgb[to++] = rgba[from];
  return new Tensor("uint8", rgb, [1, height, width, 3]);
}

async function classify(picture, width, height) {
  const image = photoTensor(picture, width, height);
  const { session, metadata } = await model;
  const [, fixedHeight = height, fixedWidth = width] = metadata.preprocessing.fixed_shape ?? [];
  if (height !== fixedHeight || width !== fixedWidth) {
    throw new Error(`this model takes only photos ${fixedHeight} pixels high and ${fixedWidth} wide`);
  }
  show(describe(await session.run({ image }), metadata.classes), metadata.calibration.coverage);
}

function show(answer, coverage) {
  const likeliest = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  const bar = ([name, value]) =>
    element(
      "li",
      { className: answer.prediction_set.includes(name) ? "member" : "" },
      element("bdi", {}, name),
      element("span", {}, percent(value)),
      element("progress", { value, ariaHidden: "true" }),
    );
  $("label").textContent = answer.is_unknown ? "Unknown" : answer.label;
  $("verdict").textContent = answer.is_unknown
    ? "This is unlike the photos that the model learned from, so do not rely on the classes below."
    : `${percent(answer.confidence)} likely to be right. ` +
      (answer.is_accepted ? "Accepted: it may be used without review." : "Review: a person should check it.");
  $("bars").replaceChildren(...likeliest.slice(0, MOST_SHOWN).map(bar));
  $("members").replaceChildren(...answer.prediction_set.map((name) => element("li", {}, name)));
  $("promise").textContent = `Built to hold the true class for ${+(100 * coverage).toFixed(2)}% of familiar photos.`;
  $("raw").textContent = JSON.stringify(answer, null, 2);
  $("answer").classList.toggle("unknown", answer.is_unknown);
  say("");
}

function say(message, isError = false) {
  Object.assign($("status"), { textContent: message, hidden: !message, className: isError ? "error" : "" });
  $("answer").hidden = Boolean(message);
}

async function useFile(file) {
  if (!file) return;
  stopCamera();
  $("photo").hidden = true;
  say("Looking…");
  try {
    const picture = await createImageBitmap(file, { colorSpaceConversion: "none" }); // upright, by its EXIF
    await classify(picture, picture.width, picture.height);
  } catch (error) {
    say(`Cannot use ${file.name}: ${error.message}`, true);
  }
}

const video = element("video", { muted: true, playsInline: true });

async function useCamera() {
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    stopCamera();
    video.srcObject = stream;
    $("camera").textContent = "Stop the camera";
    await video.play();
    while (video.srcObject === stream) {
      await classify(video, video.videoWidth, video.videoHeight);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    stopCamera();
    say(`Cannot use the camera: ${error.message}`, true);
  }
}

function stopCamera() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  $("camera").textContent = "Use the camera";
}

say("Loading the model…");
const model = load();
model.then(
  ({ metadata: { classes } }) => {
    const more = classes.length > MOST_SHOWN ? ` and ${classes.length - MOST_SHOWN} more` : "";
    say(`Ready. The model knows ${classes.slice(0, MOST_SHOWN).join(", ")}${more}. It can also answer “unknown”.`);
  },
  (error) => say(`Cannot load the model: ${error.message}`, true),
);

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => useFile(target.files[0]).then(() => (target.value = ""));
$("camera").onclick = () => (video.srcObject ? stopCamera() : useCamera());
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  $("stage").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") useFile(event.dataTransfer.files[0]);
};
