// A client of Vosk's protocol: it sends the microphone's sound, and shows the replies.

const MAX_UNANSWERED_PIECES = 300; // Half a minute.
const element = (id) => document.getElementById(id);
const toggle = element("toggle");

let stop = null; // While listening, the function that ends it.

function showStatus(text, isProblem = false) {
  element("status").textContent = text;
  element("status").classList.toggle("problem", isProblem);
}

function showReply({ partial, text }) {
  const captions = element("captions");
  const wasAtEnd = captions.scrollHeight - captions.scrollTop - captions.clientHeight < 40;
  if (text) {
    const sentence = document.createElement("p");
    sentence.dir = "auto";
    sentence.textContent = text;
    element("sentences").append(sentence);
  }
  element("partial").textContent = partial ?? "";
  if (wasAtEnd) captions.scrollTop = captions.scrollHeight;
}

function showLevel(piece) {
  const peak = piece.reduce((highest, sample) => Math.max(highest, Math.abs(sample)), 0);
  element("level").value = Math.sqrt(peak / 32767);
}

function setButton(onStop) {
  stop = onStop;
  toggle.textContent = stop ? "Stop" : "Start";
  toggle.disabled = false;
}

async function openMicrophone() {
  // The filters that suit a call distort speech in ways that a model has not been trained on.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio });
  const context = new AudioContext();
  const close = () => {
    for (const track of media.getTracks()) track.stop();
    if (context.state !== "closed") context.close();
  };
  try {
    await context.audioWorklet.addModule("microphone.js");
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(context, "microphone", mono);
    context.createMediaStreamSource(media).connect(node);
    return { port: node.port, track: media.getTracks()[0], rate: context.sampleRate, close };
  } catch (error) {
    close();
    throw error;
  }
}

function caption(microphone) {
  const socket = new WebSocket(new URL(".", location.href).href.replace(/^http/, "ws"));
  let unanswered = 0;
  let problem = "";

  const closeMicrophone = () => {
    microphone.port.onmessage = microphone.track.onended = null;
    microphone.close();
    element("level").value = 0;
  };
  const finish = (reason = "") => {
    problem = reason;
    toggle.disabled = true;
    closeMicrophone();
    socket.send('{"eof" : 1}'); // The server sends the last words, and closes.
  };

  socket.onopen = () => {
    socket.send(JSON.stringify({ config: { sample_rate: microphone.rate, words: false } }));
    microphone.track.onended = () => finish("The microphone was disconnected.");
    microphone.port.onmessage = ({ data }) => {
      showLevel(data);
      socket.send(data);
      if (++unanswered > MAX_UNANSWERED_PIECES) {
        finish("The server cannot keep up.");
        socket.close();
      }
    };
    showStatus("Listening.");
    setButton(finish);
  };
  socket.onmessage = ({ data }) => {
    unanswered--;
    showReply(JSON.parse(data));
  };
  socket.onclose = ({ code, reason }) => {
    closeMicrophone();
    showReply({ text: element("partial").textContent });
    if (code !== 1000) problem ||= reason || "The server has stopped, or has too many clients.";
    showStatus(problem || "Stopped.", Boolean(problem));
    setButton(null);
  };
}

toggle.onclick = async () => {
  if (stop) return stop();
  toggle.disabled = true;
  showStatus("Waiting for the microphone.");
  try {
    caption(await openMicrophone());
  } catch (error) {
    showStatus(`The microphone cannot be used (${error.message}). Allow it, and start again.`, true);
    setButton(null);
  }
};

if (!window.isSecureContext) {
  toggle.disabled = true;
  showStatus("Browsers give the microphone only to pages on localhost or HTTPS.", true);
}
