// A keyboard for a touch screen on the hub's own computer, which has none. Phones bring their own.

const ROWS = ["1234567890-", "qwertyuiop/", "⇧asdfghjkl_", "zxcvbnm,. ⌫✓"];
const TYPED = "input:is(:not([type]), [type=text], [type=search], [type=password], [type=number]):not([readonly])";
const NAMES = { "⇧": "Shift", " ": "Space", "⌫": "Backspace", "✓": "Hide the keyboard" };

let board;

function press(key, field) {
  if (key === "✓") return field.blur();
  if (key === "⇧") return board.classList.toggle("shifted");
  // These go where the cursor is, also in a number, and tell the page as typing does.
  if (key === "⌫") return document.execCommand("delete");
  document.execCommand("insertText", false, board.classList.contains("shifted") ? key.toUpperCase() : key);
}

function build() {
  board = Object.assign(document.createElement("div"), { id: "keyboard" });
  for (const keys of ROWS) {
    const row = board.appendChild(document.createElement("div"));
    for (const key of keys) row.append(Object.assign(document.createElement("button"), { textContent: key, ariaLabel: NAMES[key] ?? key, tabIndex: -1 }));
  }
  // The field must keep the cursor.
  board.addEventListener("mousedown", (event) => event.preventDefault());
  board.addEventListener("click", ({ target }) => target.matches("button") && press(target.textContent, document.activeElement));
  document.body.append(board);
}

function show({ target, pointerType }) {
  if (board?.contains(target)) return;
  const isWanted = pointerType === "touch" && document.activeElement.matches(TYPED) && target.closest("label, input");
  if (isWanted && !board) build();
  document.body.classList.toggle("has-keyboard", Boolean(isWanted));
  if (isWanted) document.activeElement.scrollIntoView({ block: "nearest" });
}

if (["127.0.0.1", "localhost", "[::1]"].includes(location.hostname)) {
  addEventListener("click", show);
  addEventListener("focusout", ({ relatedTarget }) => relatedTarget || document.body.classList.remove("has-keyboard"));
}
