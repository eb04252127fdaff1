// What every page shares: local times, keys, confirmations, selection and refreshing.

const TIME_FORMATS = {
  minute: { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" },
  second: { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" },
  clock: { timeStyle: "short", hourCycle: "h23" },
};

function showLocalTimes() {
  for (const element of document.querySelectorAll("[data-time]")) {
    const format = TIME_FORMATS[element.dataset.format];
    element.textContent = new Date(element.dataset.time).toLocaleString(undefined, format);
  }
}

function countSelection(form) {
  const count = form.querySelectorAll("[name=image]:checked").length;
  for (const button of form.querySelectorAll("[data-needs-selection]")) button.disabled = !count;
  form.querySelector("[data-selected]").textContent = count ? `${count} selected` : "";
}

// A refresh is marked as such, so that it does not keep an unattended session alive.
async function refresh(region) {
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
      if (response.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("[data-refresh]");
      if (response.ok && !fresh) return location.reload();
      if (fresh && !region.querySelector(":focus-visible")) region.replaceChildren(...fresh.childNodes);
      showLocalTimes();
      document.getElementById("offline").hidden = response.ok;
    }
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(refresh, region.dataset.refresh * 1000, region);
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("select, input:not([type=checkbox], [type=range])");
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  document.querySelector(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`)?.click();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit]")) target.form.requestSubmit();
  if (target.matches("[data-select-all]")) {
    for (const box of target.form.querySelectorAll("[name=image]")) box.checked = target.checked;
  }
  if (target.matches("[data-select-all], [name=image]")) countSelection(target.form);
});

for (const field of document.querySelectorAll("[name=zone]")) {
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}
showLocalTimes();
const live = document.querySelector("[data-refresh]");
if (live) setTimeout(refresh, live.dataset.refresh * 1000, live);
