// Sets a sheet with much to say in smaller type, so that it prints on one page.

const [LARGEST_PT, SMALLEST_PT, STEP_PT] = [10, 3, 0.25];

addEventListener("beforeprint", () => {
  const sheet = document.querySelector(".sheet");
  sheet.classList.add("as-printed");
  for (let size = LARGEST_PT; size >= SMALLEST_PT; size -= STEP_PT) {
    sheet.style.setProperty("--printed-size", `${size}pt`);
    if (sheet.scrollHeight <= sheet.clientHeight) break;
  }
  sheet.classList.remove("as-printed");
});
addEventListener("click", ({ target }) => target.id === "print" && print());
