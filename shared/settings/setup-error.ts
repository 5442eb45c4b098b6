/** A mistake in the settings, the config or the machine. Its message is one line that names the fix. */
export class SetupError extends Error {
  override readonly name = "SetupError";
}
