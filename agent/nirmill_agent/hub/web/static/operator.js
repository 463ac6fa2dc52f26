// Sends the operator's forms to the station as commands, one after the other, and shows what became of each.

import { news } from "./live.js";
import { words } from "./words.js";

const ANSWER_SHOWN_MS = 20000;
const DOUBLE_CLICK_MS = 1000;
// How long the panel waits for an answer before it takes the next command.
const PATIENCE_MS = { scan: 15000, reference: 30000, other: 6000 };
// A reply follows its result at once, unless it was lost.
const REPLY_AFTER_RESULT_MS = 1500;
const NO_ANSWER = { outcome: "unknown", message: words.noAnswer };
const HUB_LOST = { outcome: "unknown", message: words.hubLost };
const NOT_SENT = { outcome: "refused", message: words.notSent };

const panel = document.querySelector("[data-commands]");
const output = panel?.querySelector("output");
const wait = (ms) => new Promise((resume) => setTimeout(resume, ms));
// The station's newest result, as the page shows it.
const newest = () => ({ ...document.getElementById("newest")?.dataset });
const queue = [];
let following, fading, lockedBy;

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

async function post({ commands, command, values }, signal) {
  try {
    const response = await fetch(`${commands ?? panel.dataset.commands}/${command}?seen=${news.hubTime ?? ""}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(values),
      signal,
    });
    if (response.ok) return await response.json();
    if (response.status < 500) return { outcome: "refused", message: `${words.refused} (${response.status})` };
  } catch {}
  return HUB_LOST;
}

// Settles when the page itself shows a new result for the scan.
function resultShown({ command, values }, signal) {
  const before = newest();
  const sample = values.sample ?? before.next;
  return new Promise((settle) => {
    const look = () => {
      const now = newest();
      if (command !== "scan" || now.result === before.result || (sample && now.sample !== sample)) return;
      wait(REPLY_AFTER_RESULT_MS).then(() => settle({ outcome: "done", message: now.said }));
    };
    news.addEventListener("updated", look, { signal });
  });
}

// Typed text returns for another try.
function takeBack({ form, values }) {
  for (const field of form.querySelectorAll("input:not([type=checkbox])")) {
    if (!field.value && values[field.name]) field.value = values[field.name];
  }
  // The next barcode must replace the id, not run on from it.
  if (form.elements.sample?.value === values.sample) form.elements.sample?.select();
}

function report(order, { outcome, message }) {
  say(outcome === "refused" ? `${words.notDone} ${message}` : message, outcome);
  if (outcome === "refused") takeBack(order);
}

async function send(order) {
  following?.abort();
  const { signal } = (following = new AbortController());
  const request = new AbortController();
  news.addEventListener("lost", () => request.abort(), { signal });
  say(`${order.busy}…`);
  const isCutOff = document.body.classList.contains("is-cut-off");
  const reply = isCutOff ? Promise.resolve(NOT_SENT) : post(order, request.signal);
  const shown = resultShown(order, signal);
  const patience = wait(PATIENCE_MS[order.command] ?? PATIENCE_MS.other).then(() => NO_ANSWER);
  const answer = await Promise.race([reply, shown, patience]);
  report(order, answer);
  if (answer.outcome === "unknown") {
    const lateReply = reply.then((late) => (late.outcome === "unknown" ? shown : late));
    Promise.race([lateReply, shown]).then((late) => signal.aborted || report(order, late));
  } else {
    request.abort();
  }
  return answer;
}

function lockScan(order) {
  lockedBy = order;
  document.getElementById("scan")?.setAttribute("aria-disabled", Boolean(order));
}

function unlockAfter(order) {
  wait(order.at + DOUBLE_CLICK_MS - performance.now()).then(() => lockedBy === order && lockScan(null));
}

async function work() {
  panel.ariaBusy = "true";
  while (queue.length) {
    const { outcome } = await send(queue[0]);
    unlockAfter(queue.shift());
    // A scan that waited for its id or product must not go ahead without it.
    if (outcome !== "done" && queue.length) {
      output.append(` ${words.restNotSent}`);
      queue.splice(0).forEach(unlockAfter);
    }
  }
  panel.ariaBusy = "false";
}

function submit(event) {
  event.preventDefault();
  const { target: form, submitter } = event;
  const order = { ...form.dataset, ...submitter?.dataset, form, values: argumentsOf(form, submitter), at: performance.now() };
  // A double click must not do it twice. Anything else waits its turn.
  const isRepeat = order.command === "scan" ? lockedBy && !order.values.sample : order.command !== "label" && queue.some((each) => each.form === form);
  if (isRepeat) return;
  if (order.command === "scan" || order.command === "label") lockScan(order.command === "scan" ? order : null);
  form.reset();
  document.getElementById("products")?.removeAttribute("open");
  // The next barcode belongs in the id, wherever the cursor was.
  if (document.activeElement.matches("input")) document.getElementById("sample-id")?.focus();
  if (queue.push(order) === 1) work();
}

// A barcode reader types wherever the cursor is.
function catchTyping(event) {
  const isCharacter = event.key?.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey;
  if (isCharacter && !event.target.matches("input:not([type=checkbox])")) {
    const field = document.getElementById("sample-id");
    field?.focus({ preventScroll: true });
    field?.select();
  }
}

if (panel) {
  panel.addEventListener("submit", submit);
  document.addEventListener("keydown", catchTyping);
}
