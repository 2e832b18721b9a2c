#!/bin/sh
# Builds Irrlicht.app and Irrlicht-VERSION-ARCH.pkg for this Mac's architecture.
# Needs Xcode's command line tools, uv and rsvg-convert.
# Usage: [APP_IDENTITY=… [PKG_IDENTITY=… [NOTARY_PROFILE=…]]] packaging/macos/build-pkg.sh
set -eu
umask 022

here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
checkout=$here/../..
python_version=$(cat "$checkout/.python-version")
: "${APP_IDENTITY:=}" "${PKG_IDENTITY:=}" "${NOTARY_PROFILE:=}"
if [ -n "$NOTARY_PROFILE" ]; then
    : "${APP_IDENTITY:?is needed for notarising}" "${PKG_IDENTITY:?is needed for notarising}"
fi
work=$(mktemp -d /tmp/irrlicht-pkg.XXXXXX)
trap 'rm -rf "$work"' EXIT
app=$work/root/Irrlicht.app
inside=Contents/Resources/python
prefix=$app/$inside
python=$prefix/bin/python3
mkdir -p "$work/root" "$work/scripts" "$work/Irrlicht.iconset" "$checkout/dist"

osacompile -o "$app" "$here/launch.applescript"

# A whole relocatable interpreter, because Irrlicht starts its programs with `python -m`.
uv python install --no-bin --install-dir "$work/pythons" "$python_version"
cp -R "$work/pythons/cpython-$python_version".*-macos-* "$prefix"
uv pip install --python "$python" --break-system-packages --link-mode copy \
    --constraint "$checkout/constraints.txt" "$checkout"
version=$("$python" -IBc 'import irrlicht_ipc; print(irrlicht_ipc.__version__)')
sed -i '' "1s|.*|#!/Applications/Irrlicht.app/$inside/bin/python3|" "$prefix"/bin/irrlicht*
rm "$prefix/lib/python$python_version"/site-packages/irrlicht-*.dist-info/direct_url.json
# Bytecode written at run time would break the signature.
"$python" -I -m compileall -fq -j0 -s "$work/root" -p /Applications \
    --invalidation-mode unchecked-hash "$prefix/lib"
# The tray offers the one-click install only where it finds this file.
touch "$prefix/packaged"

sed "s/@VERSION@/$version/" "$here/Info.plist" >"$app/Contents/Info.plist"
for size in 16 32 128 256 512; do
    name=$work/Irrlicht.iconset/icon_${size}x$size
    rsvg-convert -w "$size" -o "$name.png" "$here/../irrlicht.svg"
    rsvg-convert -w $((2 * size)) -o "$name@2x.png" "$here/../irrlicht.svg"
done
iconutil -c icns -o "$app/Contents/Resources/Irrlicht.icns" "$work/Irrlicht.iconset"

if [ -n "$APP_IDENTITY" ]; then
    set -- codesign --force --timestamp --options runtime --sign "$APP_IDENTITY"
    find "$prefix" -type f \( -name '*.so' -o -name '*.dylib' \) -exec "$@" {} +
    # PyObjC and ctypes make their callbacks in executable memory.
    "$@" --entitlements "$here/entitlements.plist" "$prefix/bin/python$python_version"
    "$@" --entitlements "$here/entitlements.plist" "$app"
else
    codesign --force --sign - "$app"
fi

pkg=$checkout/dist/Irrlicht-$version-$(uname -m).pkg
cp "$here/postinstall" "$work/scripts"
pkgbuild --analyze --root "$work/root" "$work/components.plist"
# Else Installer would upgrade any copy that it finds, and hooks name the one in /Applications.
plutil -replace 0.BundleIsRelocatable -bool NO "$work/components.plist"
pkgbuild --root "$work/root" --component-plist "$work/components.plist" --scripts "$work/scripts" \
    --identifier io.irrlicht.app --version "$version" --install-location /Applications \
    ${PKG_IDENTITY:+--sign "$PKG_IDENTITY"} "$pkg"
if [ -n "$NOTARY_PROFILE" ]; then
    xcrun notarytool submit --wait --keychain-profile "$NOTARY_PROFILE" "$pkg"
    xcrun stapler staple "$pkg"
fi
rm -rf "$checkout/dist/Irrlicht.app"
ditto "$app" "$checkout/dist/Irrlicht.app"
