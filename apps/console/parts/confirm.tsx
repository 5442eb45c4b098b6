import { useId, useRef, type ReactNode } from "react";

interface ConfirmProps {
  /** The button that asks. */
  children: ReactNode;
  question: string;
  consequence: string;
  yes: string;
  no: string;
  onConfirm(this: void): void;
}

/** A button for what cannot be undone. */
export function Confirm({ children, question, consequence, yes, no, onConfirm }: ConfirmProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  return (
    <>
      <button onClick={() => dialog.current?.showModal()}>{children}</button>
      <dialog ref={dialog} aria-labelledby={id}>
        <h2 id={id}>{question}</h2>
        <p>{consequence}</p>
        <form method="dialog" className="actions">
          <button>{no}</button>
          <button className="danger" onClick={onConfirm}>
            {yes}
          </button>
        </form>
      </dialog>
    </>
  );
}
