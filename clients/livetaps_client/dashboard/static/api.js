// Requests to the dashboard. The token travels in a header, so no other site or port is ever sent it.

export class Refusal extends Error {
  constructor({ code, error }) {
    super(error);
    this.code = code;
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);
export const hasToken = () => sessionStorage.getItem("token") !== null;

export async function request(route, query, { body, seconds = 10 } = {}) {
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      "Content-Type": "application/json",
      ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem("token")}` }),
    },
    signal: AbortSignal.timeout(seconds * 1000),
  });
  if (!response.ok) throw new Refusal(await response.json());
  return response;
}
