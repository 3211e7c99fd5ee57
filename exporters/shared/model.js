// What Node and the browser share: reading a model's metadata, and naming its outputs.

/** The JSON that voltakit stores in the file. ONNX Runtime has no call for it in JavaScript. */
export function readMetadata(modelBytes) {
  const [METADATA_PROPS, KEY, VALUE] = [14, 1, 2]; // field numbers in onnx.proto
  const text = (entry, number) => new TextDecoder().decode(fields(entry, number)[0]);
  const entry = fields(modelBytes, METADATA_PROPS).find((entry) => text(entry, KEY) === "voltakit");
  if (!entry) throw new Error("not a voltakit model");
  return JSON.parse(text(entry, VALUE));
}

/** The contents of a Protocol Buffers message's length-delimited fields of one number. */
function fields(message, number) {
  const found = [];
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      value += (message[at] & 127) * scale;
      if (!(message[at++] & 128)) return value;
    }
  };
  while (at < message.length) {
    const tag = varint();
    const length = varint();
    if ((tag & 7) !== 2) continue; // a plain integer, the only other type at these levels
    if (tag >> 3 === number) found.push(message.subarray(at, at + length));
    at += length;
  }
  return found;
}

/** The outputs for a batch of one, with class names in place of indices. */
export function describe(outputs, classes) {
  return {
    label: classes[outputs.label.data[0]],
    confidence: outputs.confidence.data[0],
    probabilities: Object.fromEntries(classes.map((name, index) => [name, outputs.probabilities.data[index]])),
    ood_score: outputs.ood_score.data[0],
    is_unknown: Boolean(outputs.is_unknown.data[0]),
    prediction_set: classes.filter((_, index) => outputs.prediction_set.data[index]),
    is_accepted: Boolean(outputs.is_accepted.data[0]),
  };
}
