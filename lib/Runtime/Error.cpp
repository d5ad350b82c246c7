//===- Error.cpp - Failures inside the runtime ----------------------------===//

#include "Error.h"

using namespace cclrt;

static thread_local std::string lastMessage;

Error cclrt::currentError() {
  try {
    throw;
  } catch (const Error &error) {
    return error;
  } catch (const std::bad_alloc &) {
    return {CCLRT_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception &error) {
    return {CCLRT_SYSTEM_ERROR, error.what()};
  }
}

cclrt_status cclrt::report(const Error &error) {
  lastMessage = error.what();
  return error.status;
}

const char *cclrt_error_message() { return lastMessage.c_str(); }
