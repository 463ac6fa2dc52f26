// Names an upload's limit before anything is sent. The hub checks it again.

document.addEventListener("change", ({ target }) => {
  if (!target.dataset?.mostMib) return;
  const mib = [...target.files].reduce((sum, file) => sum + file.size, 0) / 2 ** 20;
  let fault = "";
  if (mib > target.dataset.mostMib) fault = `This has ${Math.ceil(mib)} MiB; the limit is ${target.dataset.mostMib} MiB.`;
  if (target.files.length > target.dataset.mostFiles) fault = `Choose at most ${target.dataset.mostFiles} files, or join them into one table.`;
  target.setCustomValidity(fault);
  target.reportValidity();
});
