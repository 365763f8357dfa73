// The page's own addresses. Ids may be any text, so they go in a query after the `#`.

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (view, params = {}) => `#/${view}${query(params)}`;

export function here() {
  const [, view, search] = location.hash.match(/^#\/(\w*)(.*)$/s) ?? [];
  return { view: view ?? "", params: Object.fromEntries(new URLSearchParams(search)) };
}

export function newId() {
  return [...crypto.getRandomValues(new Uint8Array(10))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Changes the address without drawing the view anew. With `step`, Back returns to the one before. */
export function moveTo(view, params, { step = false } = {}) {
  if (step) history.pushState(null, "", href(view, params));
  else history.replaceState(history.state, "", href(view, params));
}
