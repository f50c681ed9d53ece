// Formatters for the usual prompt formats.

function chat(turn, reply) {
  return {
    memory_template: turn("system", "{memory}"),
    prompt_template: turn("user", "{prompt}"),
    user_template: turn("user", "{message}"),
    bot_template: turn("assistant", "{message}"),
    response_template: reply,
  };
}

const llamaHeader = (role) => `<|start_header_id|>${role}<|end_header_id|>\n\n`;

export const FORMATTERS = {
  "Plain lines": {
    memory_template: "{bot_name}'s Persona: {memory}\n####\n",
    prompt_template: "{prompt}\n",
    user_template: "{user_name}: {message}\n",
    bot_template: "{bot_name}: {message}\n",
    response_template: "{bot_name}:",
  },
  ChatML: chat((role, text) => `<|im_start|>${role}\n${text}<|im_end|>\n`, "<|im_start|>assistant\n"),
  "Llama 3": chat((role, text) => `${llamaHeader(role)}${text}<|eot_id|>`, llamaHeader("assistant")),
  Gemma: chat(
    (role, text) => `<start_of_turn>${role === "assistant" ? "model" : "user"}\n${text}<end_of_turn>\n`,
    "<start_of_turn>model\n",
  ),
  Mistral: chat((role, text) => (role === "assistant" ? ` ${text}</s>` : `[INST] ${text} [/INST]`), ""),
};
