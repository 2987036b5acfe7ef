// Signing in, by a link or by pasting the token.
import { html, useState } from "./vendor/preact.js";
import { call, token } from "./server.js";
import { Card, Failure, Field, Input } from "./parts.js";

/** Keeps the token only if the server takes it, so that a wrong one does not end a good sign-in. */
export async function signIn(text) {
  await call("api/frame", {}, { bearer: text });
  token.set(text);
}

export function SignIn() {
  const [text, setText] = useState(""), [error, setError] = useState();
  const submit = event => {
    event.preventDefault();
    signIn(text.trim().replace(/^.*#token=/, "")).catch(error => setError(error.status === 401 ? new Error("That is not this server's token.") : error));
  };
  return html`
    <${Card} title="You are not signed in">
      <p class="muted">Sign in to see queries and devices, and to change anything. On the server, <code>sheetbend console</code> prints a link
        that signs you in. Open it, or paste it here.</p>
      <form class="form" onSubmit=${submit}>
        <input hidden autocomplete="username" value="sheetbend" />
        <${Field} label="Link or token" wide><${Input} type="password" autocomplete="current-password" required value=${text} set=${setText} /><//>
        <button class="primary">Sign in</button>
      </form>
      <${Failure} error=${error} />
    <//>`;
}
