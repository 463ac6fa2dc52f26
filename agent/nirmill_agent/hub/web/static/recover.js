// Reloads a page only once the hub answers: a browser's own error page would never try again.

const RETRY_MS = 3000;

// The status that this page's address now has, or 0 while neither hub nor proxy gives one.
export async function statusNow() {
  const answer = await fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(RETRY_MS) }).catch(() => null);
  return answer?.status ?? 0;
}

export async function reloadWhen(isWorthIt) {
  while (!isWorthIt(await statusNow())) await new Promise((resume) => setTimeout(resume, RETRY_MS));
  location.reload();
}

if (document.getElementById("recovers")) setTimeout(reloadWhen, RETRY_MS, (status) => status === 200 || status === 401);
