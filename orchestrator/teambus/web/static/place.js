// Where the reader was in a view, so that Back returns there.

const main = document.getElementById("view");
const SETTLE_MS = 200; // Browsers limit how often the history may be written.
let timer = null;

function remember(link) {
  clearTimeout(timer);
  history.replaceState({ scroll: main.scrollTop, link }, "");
}

main.addEventListener("click", ({ target }) => remember(target.closest("a")?.getAttribute("href")), { capture: true });
main.addEventListener("scroll", () => {
  const { hash } = location;
  clearTimeout(timer);
  timer = setTimeout(() => location.hash === hash && remember(history.state?.link), SETTLE_MS);
});

/** A view grows as its data comes, so this waits until there is room, unless the reader moves first. */
export function restorePlace(root, signal) {
  const { scroll = 0, link } = history.state ?? {};
  main.scrollTop = 0;
  const sizes = new ResizeObserver(() => {
    const left = link && [...root.querySelectorAll("a")].find((each) => each.getAttribute("href") === link);
    if (main.scrollHeight - main.clientHeight < scroll - 1 || (link && !left && !scroll)) return;
    main.scrollTop = scroll;
    if (left) left.focus({ preventScroll: true });
    sizes.disconnect();
  });
  sizes.observe(root);
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, () => sizes.disconnect(), { signal });
  signal.addEventListener("abort", () => sizes.disconnect());
}
