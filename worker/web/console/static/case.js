// The page of one case. It takes no lease, so it works without Redis.

import { refreshPage } from "./live.js";
import { delayStepsForUnseenCase, registerSteps, submitVerdict } from "./verdict.js";

const createVerdictStep = (verdict) => async () => (await submitVerdict(verdict)) && refreshPage();

registerSteps({ fraud: createVerdictStep("fraud"), genuine: createVerdictStep("genuine") });
delayStepsForUnseenCase();
