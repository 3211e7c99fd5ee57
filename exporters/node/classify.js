// Answer photos or table rows with a voltakit model: node classify.js MODEL INPUT...
import { readFile } from "node:fs/promises";
import sharp from "sharp";
import { describe, readMetadata } from "./model.js";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // only works before ONNX Runtime loads
const { InferenceSession, Tensor } = await import("onnxruntime-node");

async function photoTensor(path) {
  const { data, info } = await sharp(path, { autoOrient: true, ignoreIcc: true })
    .flatten({ background: "white" })
    .toColourspace("srgb")
    .raw()
    .toBuffer({ resolveWithObject: true });
  return new Tensor("uint8", data, [1, info.height, info.width, 3]);
}

/** As `voltakit predict` does: without what cannot be seen, then exactly, or else as the one category in any case. */
function categoryIndex(cell, categories) {
  const text = cell.normalize("NFC").replace(/[\ufeff\u200b\u200e\u200f\x1a]/g, "").trim().replace(/\s+/g, " ");
  if (categories.includes(text)) return categories.indexOf(text);
  const loosely = (name) => name.toLowerCase().toUpperCase().replace(/\.0$/, "");
  const alike = categories.filter((category) => loosely(category) === loosely(text));
  return alike.length === 1 ? categories.indexOf(alike[0]) : NaN;
}

/** A category is its place in the column's list. NaN stands for missing or unseen. */
function encode(row, { name, categories }) {
  if (!Object.hasOwn(row, name)) throw new Error(`a row lacks the column '${name}'; give null for a missing value`);
  const cell = row[name];
  if (cell === null || cell === "") return NaN;
  if (categories) return categoryIndex(String(cell), categories);
  if (Number.isNaN(Number(cell))) throw new Error(`'${cell}' in the column '${name}' is not a number`);
  return Number(cell);
}

async function* feeds(path, columns) {
  if (!columns) return yield [path, { image: await photoTensor(path) }];
  for (const [index, row] of JSON.parse(await readFile(path, "utf8")).entries()) {
    const values = Float32Array.from(columns, (column) => encode(row, column));
    yield [`${path}:${index + 1}`, { features: new Tensor("float32", values, [1, values.length]) }];
  }
}

const [modelPath, ...inputs] = process.argv.slice(2);
if (!inputs.length) {
  console.error("Usage: node classify.js MODEL INPUT...");
  process.exit(1);
}
let path = modelPath;
try {
  const modelBytes = await readFile(modelPath);
  const session = await InferenceSession.create(modelBytes);
  const { classes, columns } = readMetadata(modelBytes);
  for (path of inputs) {
    for await (const [input, feed] of feeds(path, columns)) {
      console.log(JSON.stringify({ input, ...describe(await session.run(feed), classes) }));
    }
  }
} catch (error) {
  console.error(`Error: ${path}: ${error.message}`);
  process.exitCode = 1;
}
