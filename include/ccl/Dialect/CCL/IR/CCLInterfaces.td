//===- CCLInterfaces.td - The op interface --------------------------------===//

#ifndef CCL_DIALECT_CCL_IR_CCLINTERFACES_TD
#define CCL_DIALECT_CCL_IR_CCLINTERFACES_TD

include "mlir/IR/OpBase.td"

def CCL_CollectiveOpInterface : OpInterface<"CollectiveOpInterface"> {
  let cppNamespace = "::mlir::ccl";
  let description = [{
    An op that moves data among the members of a group, in either form. Passes
    see only this interface and the table of kinds, never the ops themselves.
  }];
  let methods = [
    InterfaceMethod<"Returns everything but the data.",
      "::mlir::ccl::CollectiveParams", "getParams">,
    InterfaceMethod<"Returns what this rank gives.",
      "::mlir::OperandRange", "getSources">,
    InterfaceMethod<"Returns the destinations. An op in value form has none.",
      "::mlir::OperandRange", "getDestinations">,
  ];
  let extraClassDeclaration = [{
    const ::cclrt::KindInfo &getInfo() { return getParams().getInfo(); }
    /// Whether the op returns data without having a destination for it.
    bool isValueForm() {
      return getDestinations().empty() && (*this)->getNumResults() > 0 &&
             !getToken();
    }
    /// Whether other ranks take part.
    bool communicates() { return getInfo().flow != ::cclrt::Flow::Local; }
    /// The token of an op that only starts, or null.
    ::mlir::Value getToken();
    /// The types of what this rank receives, in either form.
    ::mlir::TypeRange getReceivedTypes() {
      return isValueForm() ? ::mlir::TypeRange((*this)->getResults())
                           : ::mlir::TypeRange(getDestinations());
    }
  }];
}

#endif // CCL_DIALECT_CCL_IR_CCLINTERFACES_TD
