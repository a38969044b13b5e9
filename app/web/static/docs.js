import { authorisation } from "./key.js";

SwaggerUIBundle({
  syntaxHighlight: false, // An example body may hold tens of thousands of numbers.
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  validatorUrl: null, // The default sends the address of the schema to another host.
  requestInterceptor: (request) => ({
    ...request,
    headers: { ...authorisation(), ...request.headers },
  }),
});
