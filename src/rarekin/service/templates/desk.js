// Sends verdicts, swaps in the parts of the page that the server renders, and maps keys to controls.
"use strict";

const POLL_MS = 2000, TOAST_MS = 4000;
const $ = (selector, root = document) => root.querySelector(selector);
const undoable = JSON.parse(sessionStorage.getItem("undoable") ?? "[]");
let isBusy = false, turn = 0, lastPoll = "", isOffline = false, toastTimer;

// An error stays until it is clicked, or the next action.
function say(text, { failed = false, stays = failed } = {}) {
  Object.assign($("#toast"), { textContent: text, className: failed ? "failed" : "" });
  clearTimeout(toastTimer);
  if (!stays) toastTimer = setTimeout(() => ($("#toast").textContent = ""), TOAST_MS);
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server doesn't answer. Check that rarekin serve is running, and try again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  const message = response.status === 401 ? "You are signed out. Reload the page to sign in." : detail;
  throw Object.assign(new Error(message), { status: response.status });
}

const post = async (url, body) => (await request(url, { method: "POST", body })).json();
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// One action at a time, so that a key pressed twice never decides a case that nobody has seen.
async function act(work) {
  if (isBusy) return;
  isBusy = true;
  turn++;
  document.body.classList.add("busy");
  say("");
  try {
    await work();
  } catch (error) {
    say(error.message, { failed: true });
  } finally {
    isBusy = false;
    document.body.classList.remove("busy");
  }
}

async function go(url) {
  const page = parse(await (await request(url)).text());
  const top = $("#queue")?.scrollTop, isExpanded = $(".card label > :checked");
  for (const part of ["main", "#status"]) $(part).replaceWith($(part, page));
  if ($("#queue")) $("#queue").scrollTop = top;
  if (isExpanded) $(".card label > input")?.click();
  settle();
  if ($("#case")) scrollTo(0, 0);
}

function settle() {
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
  sessionStorage.setItem("undoable", JSON.stringify(undoable.slice(-100)));
  if (!$("#queue")) return;
  history.replaceState(null, "", $("#queue").dataset.url);
  if ($("#undo")) $("#undo").disabled = !undoable.length;
  if ($("#queue").scrollHeight > $("#queue").clientHeight) $("#queue li [aria-current]")?.scrollIntoView({ block: "nearest" });
  ($(".card") ?? $("#case")).focus({ preventScroll: true });
  lastPoll = "";
}

async function decide(form, verdict) {
  const { case: key, name, replaces, verdict: before } = form.dataset, note = form.note.value;
  let saved;
  try {
    saved = await post("/verdicts", JSON.stringify({ key, verdict, note, replaces: +replaces }));
  } catch (error) {
    if (error.status === 409) {
      await go($("#queue").dataset.url);
      $("#verdict").note.value = note;
      error.message += " Decide again to replace it.";
    }
    throw error;
  }
  undoable.push({ key, name, verdict: before || null, note: form.note.defaultValue, replaces: saved.number });
  say(`Saved “${saved.verdict}” for ${name}.`);
  await go($("#queue").dataset.next);
}

async function undo() {
  if (!undoable.length) return say("There is nothing to undo.");
  const { name, ...body } = undoable.at(-1);
  const saved = await post("/verdicts", JSON.stringify(body)).catch((error) => {
    if (error.status < 500) undoable.pop();
    throw error;
  });
  undoable.pop();
  const earlier = undoable.findLast(({ key }) => key === body.key);
  if (earlier) earlier.replaces = saved.number;
  await go(`${$("#queue").dataset.next}&case=${body.key}`);
  say(`Took back your verdict on ${name}.`);
}

async function upload(input) {
  const [file] = input.files;
  if (file.size > input.dataset.limit) throw new Error(`${file.name} is too large. Add it in parts.`);
  say(`Reading and ranking ${file.name}…`, { stays: true });
  const { added, notes } = await post(`/batches?name=${encodeURIComponent(file.name)}`, file);
  await go(location.pathname);
  say([`Added ${added.toLocaleString()} new case${added === 1 ? "" : "s"}.`, ...notes].join("\n"), { stays: notes.length > 0 });
}

// Renews the lease on the open case and refreshes the list, but leaves that case alone.
async function poll() {
  const started = turn;
  try {
    if (isBusy || !$("#queue")) return;
    const html = await (await request(`/queue${$("#queue").dataset.url.slice(1)}`)).text();
    if (isOffline) say("The server is back.");
    isOffline = false;
    if (started !== turn || html === lastPoll) return;
    const page = parse((lastPoll = html)), focused = $("#queue a:focus")?.getAttribute("href");
    $("#status").replaceWith($("#status", page));
    if ($("#queue").innerHTML === $("#queue", page).innerHTML) return;
    $("#queue").replaceChildren(...$("#queue", page).childNodes);
    if (focused) $(`#queue a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  } catch (error) {
    isOffline = true;
    say(error.message, { failed: true });
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.id === "verdict") act(() => decide(form, event.submitter.value || form.amount.value));
  if (form.id === "upload") act(() => upload(form.file));
  if (form.id === "find") act(() => go(`/?${new URLSearchParams(new FormData(form))}`));
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("#queue a"), { post: url, confirm: question } = event.target.dataset;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    act(() => go(link.href));
  }
  if (url && (!question || confirm(question))) act(() => post(url).finally(() => go("/progress")));
  if (event.target.closest("#undo")) act(undo);
  if (event.target.id === "toast") say("");
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "reviewer") {
    document.cookie = `rarekin_name=${encodeURIComponent(target.value)}; max-age=31536000; samesite=lax; path=/`;
  }
});

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input:not([type=checkbox]), select"), key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (field) {
    // Enter in the note would otherwise press the form's first button, which is a verdict.
    if (key === "escape" || (key === "enter" && (field.name === "note" || field.id === "reviewer"))) {
      event.preventDefault();
      field.blur();
      $(".card")?.focus({ preventScroll: true });
    }
    return;
  }
  if (key === "z" && $("#queue")) return event.repeat || act(undo);
  const item = $("#queue li:has([aria-current])");
  const steps = {
    j: item?.nextElementSibling?.firstElementChild ?? $("#queue [rel=next]"),
    k: item?.previousElementSibling?.firstElementChild ?? $("#queue [rel=prev]"),
  };
  const control = steps[key] ?? (!event.repeat && $(`[data-key="${CSS.escape(key)}"]`));
  if (!control) return;
  event.preventDefault();
  control.matches("input, select") ? control.focus() : control.click();
});

settle();
setTimeout(poll, POLL_MS);
