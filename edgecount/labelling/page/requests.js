// Asking the server. An error has the answer's status, or none if there was no answer.
export async function ask(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (response?.ok) return response;
  if (!response) throw new Error("edgecount does not answer. Your changes wait in this browser; start 'edgecount label' again.");
  if (response.status === 401) location.reload();
  const fallback = { error: `edgecount answered ${response.status}; reload the page` };
  const { error } = await response.json().catch(() => fallback);
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = async (address) => (await ask(address)).json();
export const put = async (address, content) => (await ask(address, { method: "PUT", body: JSON.stringify(content) })).json();
