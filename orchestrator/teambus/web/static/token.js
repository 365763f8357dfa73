// The server's token: asking for it, and keeping it for the life of the tab.

const KEY = "teambus-token";
const dialog = document.getElementById("sign-in");
const form = dialog.querySelector("form");
let asking = null;

export const token = () => sessionStorage.getItem(KEY);

/** Resolves once there is a token to try in place of the one that was refused. */
export async function replaceToken(refused) {
  if (token() !== refused) return;
  asking ??= new Promise((resolve) => {
    dialog.querySelector(".problem").hidden = refused === null;
    dialog.onclose = () => asking && !dialog.open && dialog.showModal(); // Nothing works without it.
    dialog.showModal();
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, form.elements.token.value);
      form.reset();
      asking = null;
      dialog.close();
      resolve();
    };
  });
  await asking;
}
