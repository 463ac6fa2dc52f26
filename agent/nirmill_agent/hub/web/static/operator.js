// Sends the operator's forms to the station as commands, and shows what it answers.

const ANSWER_SHOWN_MS = 20000;

const panel = document.querySelector("[data-commands]");
const output = panel?.querySelector("output");
let turn = Promise.resolve();
let fading;

function say(text, style = "") {
  clearTimeout(fading);
  output.textContent = text;
  output.className = style;
  if (style === "done") fading = setTimeout(() => say(""), ANSWER_SHOWN_MS);
}

function argumentsOf(form, button) {
  const values = JSON.parse(form.dataset.fixed ?? "{}");
  for (const [name, value] of new FormData(form, button)) {
    if (form.elements[name].type === "checkbox") values[name] = true;
    else if (name === "product") values[name] = value;
    else if (value.trim()) values[name] = value.trim();
  }
  return values;
}

async function post(command, values) {
  try {
    const response = await fetch(`${panel.dataset.commands}/${command}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(values),
    });
    if (response.ok) return await response.json();
    return { ok: false, message: `The hub refused it (${response.status}). Reload this page.` };
  } catch {
    return { ok: false, message: "The hub did not answer. Check the latest result before you retry." };
  }
}

// Typed text returns for another try. The list returns to the product that the station has.
function takeBack(form, values) {
  if ("product" in values) form.reset();
  for (const field of form.querySelectorAll("input:not([type=checkbox])")) {
    if (field.value || !values[field.name]) continue;
    field.value = values[field.name];
    // The next barcode must replace it, not run on from it.
    field.select();
  }
}

async function send(form, { command, busy }, values) {
  panel.ariaBusy = "true";
  say(`${busy}…`);
  const { ok, message } = await post(command, values);
  say(ok ? message : `Not done. ${message}`, ok ? "done" : "refused");
  if (!ok) takeBack(form, values);
  panel.ariaBusy = "false";
}

function submit(event) {
  event.preventDefault();
  const { target: form, submitter } = event;
  const action = { ...form.dataset, ...submitter?.dataset };
  // A double click must not scan twice, but a barcode that is read meanwhile waits its turn.
  if (panel.ariaBusy === "true" && action.command !== "label") return;
  const values = argumentsOf(form, submitter);
  if (!("product" in values)) form.reset();
  turn = turn.then(() => send(form, action, values));
}

// A barcode reader types wherever the cursor is.
function catchTyping(event) {
  const isCharacter = event.key?.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey;
  if (isCharacter && !event.target.matches("input:not([type=checkbox])")) {
    const field = document.getElementById("sample-id");
    field?.focus();
    field?.select();
  }
}

if (panel) {
  panel.addEventListener("submit", submit);
  panel.addEventListener("change", ({ target }) => target.name === "product" && target.form.requestSubmit());
  document.addEventListener("keydown", catchTyping);
}
