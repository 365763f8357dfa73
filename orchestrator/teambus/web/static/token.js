// The server's token: asking for it, and keeping it for the life of the tab.

const KEY = "teambus-token";
/** Anything else could not go in a header, so the server would never get to refuse it. */
const POSSIBLE = /^[!-~]{1,4096}$/;
const dialog = document.getElementById("sign-in");
const form = dialog.querySelector("form");
const complaint = dialog.querySelector(".problem");
let asking = null;

// The link that the server prints. A browser sends no fragment, and this one is not left in its history.
const [, linked] = location.hash.match(/^#token=(.*)$/s) ?? [];
if (linked !== undefined) {
  if (POSSIBLE.test(linked)) sessionStorage.setItem(KEY, linked);
  history.replaceState(null, "", "#/");
}

export const token = () => sessionStorage.getItem(KEY);

/** Resolves once there is a token to try in place of the one that was refused. */
export async function replaceToken(refused) {
  if (token() !== refused) return;
  asking ??= new Promise((resolve) => {
    complain(refused === null ? "" : "The server refused that token.");
    dialog.onclose = () => asking && !dialog.open && dialog.showModal(); // Nothing works without it.
    dialog.showModal();
    form.onsubmit = (event) => {
      event.preventDefault();
      const given = form.elements.token.value.trim();
      form.reset();
      if (!POSSIBLE.test(given)) return complain("That is not a token. A token is one word, with no spaces.");
      sessionStorage.setItem(KEY, given);
      asking = null;
      dialog.close();
      resolve();
    };
  });
  await asking;
}

function complain(text) {
  [complaint.textContent, complaint.hidden] = [text, !text];
}
