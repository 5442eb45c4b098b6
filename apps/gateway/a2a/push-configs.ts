import { PushNotificationNotSupportedError } from "@a2a-js/sdk/errors";

export function refusePush(): never {
  throw new PushNotificationNotSupportedError("This agent sends no push notifications: subscribe to the task instead");
}
